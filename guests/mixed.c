/*
 * A workload whose profile is known. All work is one loop under different callers, so that
 * shares of time and of instructions agree. Of the samples under work():
 *
 *     60%  kernel_main > work > heavy > spin
 *     30%  kernel_main > work > light > spin
 *     10%  kernel_main > work > descend (6 deep) > spin
 *
 * Beside them come the timer's tick > spin, the user programs, and a quarter second of sleep. One
 * tick stays long in its handler, at a known place, so that any run has samples in an interrupt:
 *
 *     kernel_main > await_long_tick > (interrupt) > timer_interrupt > tick > long_tick > spin
 */
#include "guest.h"

#ifndef ROUNDS
#define ROUNDS 300
#endif
#define UNIT 100000

static volatile unsigned ticks;
volatile int is_next_tick_long;

void spin(unsigned turns)
{
    while (turns--)
        __asm__ volatile("");
}

void heavy(void)
{
    spin(6 * UNIT);
}

void light(void)
{
    spin(3 * UNIT);
}

void descend(unsigned depth)
{
    if (depth > 1)
        descend(depth - 1);
    else
        spin(UNIT);
}

void work(void)
{
    heavy();
    light();
    descend(6);
}

void long_tick(void)
{
    spin(1000 * UNIT);
    is_next_tick_long = 0;
}

void tick(void)
{
    if (is_next_tick_long)
        long_tick();
    spin(3 * UNIT);
    ticks++;
}

/* A leaf: on ARM and RISC-V, its return address is still in the link register when interrupted. */
void await_long_tick(void)
{
    for (is_next_tick_long = 1; is_next_tick_long;)
        ;
}

void rest(unsigned length)
{
    for (unsigned start = ticks; ticks - start < length;)
        wait_for_interrupt();
}

void kernel_main(void)
{
    print("guest: working\n");
    start_timer();
    for (unsigned round = 0; round < ROUNDS; round++)
        work();
    await_long_tick();
    run_programs();
    rest(TICKS_PER_SECOND / 4);
    print("guest: done\n");
    power_off();
}

void second_cpu_main(void)
{
    for (;;)
        spin(UNIT);
}
