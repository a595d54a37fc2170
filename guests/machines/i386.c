#include "guest.h"

void interrupt_entry(void);

void load_interrupt_table(void)
{
    static uint32_t gates[33][2];
    uintptr_t entry = (uintptr_t)interrupt_entry;
    gates[32][0] = 8 << 16 | (entry & 0xffff);
    gates[32][1] = (entry & 0xffff0000) | 0x8e00;

    struct __attribute__((packed)) {
        uint16_t limit;
        void *base;
    } table = {sizeof gates - 1, gates};
    __asm__ volatile("lidt %0" : : "m"(table) : "memory");
}

void run_programs(void) {}
