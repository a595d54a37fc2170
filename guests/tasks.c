/*
 * A preemptive kernel with three tasks, each on a stack of its own. In a round each does its share
 * of the work and then yields until the others have, while the timer makes them take turns:
 *
 *     60%  render     run_task > render_main > work > spin
 *     30%  network    run_task > network_main > work > spin
 *     10%  logger     run_task > logger_main > work > spin
 */
#include "guest.h"

#ifndef ROUNDS
#define ROUNDS 40
#endif
#define UNIT 1000000
#define TASKS 3
#define STACK_WORDS 1024
#define SAVED_WORDS 16 /* What switch_stacks leaves on a stack. The last is its return address. */

/* The same kernel with another's spelling of the current task, which kernray recognises. */
#if defined LIKE_FREERTOS
#define current pxCurrentTCB
#define name pcTaskName
#endif

struct task {
    uintptr_t *stack_pointer;
    void (*main)(void);
    int id;
    volatile unsigned rounds;
    char name[16];
};

#if defined LIKE_ZEPHYR
struct {
    unsigned ready;
    struct {
        unsigned nested;
        struct task *volatile current;
    } cpus[1];
} _kernel;
#define current _kernel.cpus[0].current
#else
struct task *volatile current;
#endif

/* In machines/switch.S. */
void switch_stacks(uintptr_t **save, uintptr_t *load);
void task_entry(void), mask_interrupts(void), unmask_interrupts(void);

void render_main(void), network_main(void), logger_main(void);

struct task tasks[TASKS] = {
    {.main = render_main, .id = 10, .name = "render"},
    {.main = network_main, .id = 20, .name = "network"},
    {.main = logger_main, .id = 30, .name = "logger"},
};
static uintptr_t stacks[TASKS][STACK_WORDS] __attribute__((aligned(16)));

/* Interrupts are off. */
void schedule(void)
{
    struct task *from = current, *to = from + 1 == tasks + TASKS ? tasks : from + 1;
    current = to;
    switch_stacks(&from->stack_pointer, to->stack_pointer);
}

void yield(void)
{
    mask_interrupts();
    schedule();
    unmask_interrupts();
}

/* The linker's --wrap puts this between the interrupt's entry and the machine's handler. */
void __real_timer_interrupt(void);
void __wrap_timer_interrupt(void)
{
    __real_timer_interrupt();
    if (current)
        schedule();
}

void spin(unsigned turns)
{
    while (turns--)
        __asm__ volatile("");
}

void work(unsigned share)
{
    spin(share * UNIT);
    unsigned done = ++current->rounds;
    for (int n = 0; n < TASKS; n++)
        while (tasks[n].rounds < done)
            yield();
    if (done == ROUNDS)
        power_off();
}

void render_main(void)
{
    for (;;)
        work(6);
}

void network_main(void)
{
    for (;;)
        work(3);
}

void logger_main(void)
{
    for (;;)
        work(1);
}

void run_task(void)
{
    unmask_interrupts();
    current->main();
}

void kernel_main(void)
{
    static uintptr_t *boot_stack;
    for (int n = 0; n < TASKS; n++) {
        stacks[n][STACK_WORDS - 1] = (uintptr_t)task_entry;
        tasks[n].stack_pointer = &stacks[n][STACK_WORDS - SAVED_WORDS];
    }
    start_timer();
    mask_interrupts();
    current = tasks;
    switch_stacks(&boot_stack, tasks->stack_pointer);
}
