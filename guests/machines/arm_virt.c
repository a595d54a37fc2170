/* The devices of QEMU's `virt` board, for 32-bit and 64-bit ARM alike. */
#include "guest.h"

#define GIC_DISTRIBUTOR 0x08000000
#define GIC_CPU 0x08010000
#define UART 0x09000000
#define TIMER_LINE 27

void set_timer(unsigned per_second);
void enable_interrupts(void);

void put_char(char c)
{
    MMIO(UART) = c;
}

void start_timer(void)
{
    MMIO(GIC_DISTRIBUTOR) = 1;
    MMIO(GIC_DISTRIBUTOR + 0x100) = 1 << TIMER_LINE;
    MMIO(GIC_CPU + 4) = 0xff; /* Let every priority through. */
    MMIO(GIC_CPU) = 1;
    set_timer(TICKS_PER_SECOND);
    enable_interrupts();
}

void timer_interrupt(void)
{
    uint32_t line = MMIO(GIC_CPU + 0xc);
    tick();
    set_timer(TICKS_PER_SECOND);
    MMIO(GIC_CPU + 0x10) = line;
}

void wait_for_interrupt(void)
{
    __asm__ volatile("wfi");
}

void run_programs(void) {}
