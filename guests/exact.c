/*
 * A workload whose every call is known. Three tasks each do ROUNDS rounds of the same calls, and the
 * timer preempts them wherever they are. They also yield, and end in a call that never returns.
 *
 * machines/exact.S has the functions that branch, with their lengths. Those here that are measured
 * have no branch, so a disassembly gives theirs.
 */
#include "guest.h"

#ifndef SECOND_CPU
#define SECOND_CPU 0
#endif
#define ROUNDS 4000
#define TASKS 3
#define STACK_WORDS 256
#define SAVED_WORDS 16 /* What switch_stacks leaves on a stack. The last is its return address. */

/* A device's register that is harmless to read. */
#if defined __riscv
#define DEVICE 0x200bff8
#elif defined __thumb__
#define DEVICE 0x40004004
#elif defined __arm__ || defined __aarch64__
#define DEVICE 0x08000000
#else
#define DEVICE 0xa0000
#endif

#ifdef __i386__
#define IN_REGISTER __attribute__((regparm(1)))
#else
#define IN_REGISTER
#endif

/* In machines/switch.S. */
void switch_stacks(uintptr_t **save, uintptr_t *load);
void task_entry(void), mask_interrupts(void), unmask_interrupts(void);

/* In machines/exact.S. */
void leaf(void), hop(void), outer(void), critical(void);
IN_REGISTER void countdown(unsigned turns), descend(unsigned depth), even(unsigned number);

struct task {
    uintptr_t *stack_pointer;
    struct task *next;
};

struct task tasks[TASKS] = {{.next = tasks + 2}, {.next = tasks}, {.next = tasks + 1}};
struct task *current = tasks;
static uintptr_t stacks[TASKS][STACK_WORDS] __attribute__((aligned(16)));
static unsigned ended;
volatile int is_next_tick_long;
void (*volatile callback)(void) = leaf;

/* Interrupts are off. */
void schedule(void)
{
    struct task *from = current;
    current = from->next;
    switch_stacks(&from->stack_pointer, current->stack_pointer);
}

void tick(void)
{
    __asm__ volatile("");
}

/* The linker's --wrap puts this between the interrupt's entry and the machine's handler. */
void __real_timer_interrupt(void);
void __wrap_timer_interrupt(void)
{
    __real_timer_interrupt();
    schedule();
}

void yield(void)
{
#ifdef __thumb__
    /* A Cortex-M switches only in a handler, so this makes the timer's pending. */
    MMIO(0xe000ed04) = 1 << 26;
    __asm__ volatile("isb");
#else
    mask_interrupts();
    schedule();
    unmask_interrupts();
#endif
}

/* An emulator may abandon a block at such an access, and start another after it. */
void poll_device(void)
{
    (void)MMIO(DEVICE);
    __asm__ volatile("nop; nop");
}

/* Its frame grows by an amount that its code does not show. */
void grow(unsigned size)
{
    char room[size];
    __asm__ volatile("" : : "r"(room) : "memory");
    countdown(20);
}

__attribute__((always_inline, used)) static inline void sometimes_inlined(void)
{
    __asm__ volatile("nop");
}

void round_of_calls(void)
{
    outer();
    countdown(50);
    descend(3);
    hop();
    even(4);
    callback();
    poll_device();
    grow(64);
    sometimes_inlined();
}

void finish(void)
{
    print("guest: done\n");
    power_off();
}

void exit_task(void)
{
    if (__atomic_add_fetch(&ended, 1, __ATOMIC_SEQ_CST) == TASKS + SECOND_CPU)
        finish();
    for (;;)
        wait_for_interrupt();
}

void run_task(void)
{
    unmask_interrupts();
    critical();
    for (unsigned round = 0; round < ROUNDS; round++) {
        round_of_calls();
        /* With rounds of one length, a steady timer would keep coming at the same few places. */
        for (unsigned turns = round % 37; turns; turns--)
            __asm__ volatile("");
        if (round % 10 == 0)
            yield();
    }
    exit_task();
}

/* The first task stays on the stack that it was booted with. */
void kernel_main(void)
{
    for (int task = 1; task < TASKS; task++) {
        stacks[task][STACK_WORDS - 1] = (uintptr_t)task_entry;
        tasks[task].stack_pointer = &stacks[task][STACK_WORDS - SAVED_WORDS];
    }
    start_timer();
    /* The plugin learns the vector from the first trap, and may miss one that follows an indirect
     * branch. Alone, this CPU is still translating when it comes; a second does that for it. */
    if (SECOND_CPU)
        wait_for_interrupt();
    run_task();
}

void second_cpu_main(void)
{
    for (unsigned round = 0; round < ROUNDS; round++)
        round_of_calls();
    exit_task();
}
