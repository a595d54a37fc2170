/* The devices of QEMU's RISC-V `virt` board. */
#include "guest.h"

#define FINISHER 0x100000
#define UART (*(volatile char *)0x10000000)
#define TIMER_COMPARE (*(volatile uint64_t *)0x2004000)
#define TIME (*(volatile uint64_t *)0x200bff8)
#define CLOCK_HZ 10000000

static void set_timer(void)
{
    TIMER_COMPARE = TIME + CLOCK_HZ / TICKS_PER_SECOND;
}

void put_char(char c)
{
    UART = c;
}

void start_timer(void)
{
    set_timer();
    __asm__ volatile("csrs mie, %0; csrsi mstatus, 8" : : "r"(0x80));
}

void timer_interrupt(void)
{
    tick();
    set_timer();
}

void wait_for_interrupt(void)
{
    __asm__ volatile("wfi");
}

void run_programs(void) {}

void power_off(void)
{
    MMIO(FINISHER) = 0x5555;
    for (;;)
        wait_for_interrupt();
}
