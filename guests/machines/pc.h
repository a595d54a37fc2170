/* What the 32-bit and the 64-bit PC have in common. */
#pragma once
#include "guest.h"

#define TIMER_VECTOR 32

void interrupt_entry(void);
void load_interrupt_table(void);
void set_gate(int vector, void (*handler)(void));

static inline void lidt(const void *gates, uint16_t size)
{
    struct __attribute__((packed)) {
        uint16_t limit;
        const void *base;
    } table = {size - 1, gates};
    __asm__ volatile("lidt %0" : : "m"(table) : "memory");
}
