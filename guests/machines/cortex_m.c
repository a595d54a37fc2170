/* A Cortex-M3 on the MPS2 board. The CPU saves registers itself, so handlers are plain C. */
#include "guest.h"

#define UART 0x40004000
#define SYSTICK 0xe000e010
#define RESET_CONTROL 0xe000ed0c
#define CLOCK_HZ 25000000

extern char stack_top[];

void _start(void)
{
    MMIO(UART + 0x10) = 16; /* The baud rate's divisor. */
    MMIO(UART + 8) = 1;
    kernel_main();
}

void timer_interrupt(void)
{
    tick();
}

__attribute__((section(".boot"))) void *const vectors[16] = {stack_top, _start, [15] = timer_interrupt};

void put_char(char c)
{
    MMIO(UART) = c;
}

void start_timer(void)
{
    MMIO(SYSTICK + 4) = CLOCK_HZ / TICKS_PER_SECOND - 1;
    MMIO(SYSTICK) = 7;
}

void wait_for_interrupt(void)
{
    __asm__ volatile("wfi");
}

void run_programs(void) {}

/* Asks for a reset, on which QEMU exits if it has -no-reboot. */
void power_off(void)
{
    MMIO(RESET_CONTROL) = 0x05fa0004;
    for (;;)
        wait_for_interrupt();
}

/* The exception index refers to these, but nothing here throws. */
const char __aeabi_unwind_cpp_pr0, __aeabi_unwind_cpp_pr1;
