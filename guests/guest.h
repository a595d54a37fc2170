/* What a workload and a machine expect of each other. */
#pragma once
#include <stdint.h>

#ifndef TICKS_PER_SECOND
#define TICKS_PER_SECOND 100
#endif
#define MMIO(address) (*(volatile uint32_t *)(address))

/* The workload provides these. */
void kernel_main(void);
void second_cpu_main(void);
void tick(void);
extern volatile int is_next_tick_long; /* That tick clears it. */

/* The machine provides these. */
void put_char(char c);
void start_timer(void); /* From now on an interrupt calls tick(). */
void wait_for_interrupt(void);
void run_programs(void); /* Does nothing on a machine without user mode. */
void power_off(void);

static inline void print(const char *text)
{
    while (*text)
        put_char(*text++);
}
