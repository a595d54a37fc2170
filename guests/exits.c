/*
 * A workload that leaves for its VMM in three ways. It never powers off.
 *
 *     kernel_main > work > compute
 *     kernel_main > work > notify_device > (a write to the port 0x510)
 *     kernel_main > work > flush_disk > (a write to 0xe00040, where there is no RAM)
 *     kernel_main > work > rest > (a halt)
 */
#include "guest.h"

void compute(void)
{
    for (uint32_t turns = 1000000; turns--;)
        __asm__ volatile("");
}

void notify_device(void)
{
    __asm__ volatile("outb %0, %1" : : "a"((uint8_t)1), "d"((uint16_t)0x510));
}

void flush_disk(void)
{
    MMIO(0xe00040) = 1;
}

void rest(void)
{
    __asm__ volatile("hlt");
}

void work(void)
{
    compute();
    notify_device();
    flush_disk();
    rest();
}

void kernel_main(void)
{
    for (volatile int goes_on = 1; goes_on;)
        work();
}
