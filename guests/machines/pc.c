/* The devices of a PC, in 32-bit and 64-bit mode alike. */
#include "pc.h"

enum { PIC = 0x20, PIC_DATA, PIT = 0x40, PIT_MODE = 0x43, SERIAL = 0x3f8, ACPI_CONTROL = 0x604 };

static void out(uint16_t port, uint8_t value)
{
    __asm__ volatile("outb %0, %1" : : "a"(value), "Nd"(port));
}

void put_char(char c)
{
    out(SERIAL, c);
}

void start_timer(void)
{
    load_interrupt_table();

    out(PIC, 0x11);
    out(PIC_DATA, TIMER_VECTOR);
    out(PIC_DATA, 4);
    out(PIC_DATA, 1);
    out(PIC_DATA, 0xfe); /* Mask every other line. */

    unsigned divisor = 1193182 / TICKS_PER_SECOND;
    out(PIT_MODE, 0x34);
    out(PIT, divisor);
    out(PIT, divisor >> 8);
    __asm__ volatile("sti");
}

void timer_interrupt(void)
{
    tick();
    out(PIC, 0x20);
}

void wait_for_interrupt(void)
{
    __asm__ volatile("hlt");
}

void power_off(void)
{
    __asm__ volatile("outw %w0, %w1" : : "a"(0x2000), "d"(ACPI_CONTROL));
    for (;;)
        wait_for_interrupt();
}
