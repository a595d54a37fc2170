/* Interrupt gates, and user programs that each get an address space. */
#include "pc.h"

#define PROGRAM_BASE 0x400000
#define PROGRAM_PAGES 16
#define USER_PAGE 7
#define EXIT_VECTOR 0x80

typedef uint64_t page[512] __attribute__((aligned(4096)));

struct address_space {
    page top, middle, directory, pages;
    page memory[PROGRAM_PAGES];
};

extern uint64_t gdt[];
extern page boot_directory, ping_image, pong_image;
void exit_entry(void), enter_user_mode(uintptr_t entry);

uint32_t task_state[26];
static uint64_t gates[256][2];

void set_gate(int vector, void (*handler)(void))
{
    uintptr_t entry = (uintptr_t)handler;
    gates[vector][0] = entry >> 16 << 48 | 0x8eul << 40 | 8 << 16 | (entry & 0xffff);
}

void load_interrupt_table(void)
{
    set_gate(TIMER_VECTOR, interrupt_entry);
    set_gate(EXIT_VECTOR, exit_entry);
    gates[EXIT_VECTOR][0] |= 3ul << 45; /* User mode may raise it. */
    lidt(gates, sizeof gates);

    gdt[4] = 0x89ul << 40 | (uintptr_t)task_state << 16 | (sizeof task_state - 1);
    __asm__ volatile("ltr %w0" : : "r"(4 * 8) : "memory");
}

/* A program is one page of code, followed by zeros for its stack. */
static void run_program(struct address_space *space, page code)
{
    space->top[0] = (uintptr_t)space->middle | USER_PAGE;
    space->middle[0] = (uintptr_t)space->directory | USER_PAGE;
    space->directory[0] = boot_directory[0];
    space->directory[PROGRAM_BASE >> 21] = (uintptr_t)space->pages | USER_PAGE;
    for (int n = 0; n < PROGRAM_PAGES; n++)
        space->pages[n] = (uintptr_t)(n ? space->memory[n] : code) | USER_PAGE;

    __asm__ volatile("mov %0, %%cr3" : : "r"(space->top) : "memory");
    enter_user_mode(PROGRAM_BASE);
}

/*
 * They take short turns, so that a host that is busy for a while slows both alike. Interrupts are on
 * only in user mode, so the long tick is sure to interrupt a program.
 */
void run_programs(void)
{
    static struct address_space ping, pong;
    __asm__ volatile("cli" : : : "memory");
    is_next_tick_long = 1;
    for (int turn = 0; turn < 100 || is_next_tick_long; turn++) {
        run_program(&ping, ping_image);
        run_program(&pong, pong_image);
    }
    __asm__ volatile("sti");
}
