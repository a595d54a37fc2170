#include "pc.h"

static uint32_t gates[TIMER_VECTOR + 1][2];

void set_gate(int vector, void (*handler)(void))
{
    uintptr_t entry = (uintptr_t)handler;
    gates[vector][0] = 8 << 16 | (entry & 0xffff);
    gates[vector][1] = (entry & 0xffff0000) | 0x8e00;
}

void load_interrupt_table(void)
{
    set_gate(TIMER_VECTOR, interrupt_entry);
    lidt(gates, sizeof gates);
}

void run_programs(void) {}
