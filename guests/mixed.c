/*
 * A workload whose profile is known. All work is one loop under different callers, so that
 * shares of time and of instructions agree. Of the samples under work():
 *
 *     60%  kernel_main > work > heavy > spin
 *     30%  kernel_main > work > light > spin
 *     10%  kernel_main > work > descend (6 deep) > spin
 *
 * Beside them come the timer's tick > spin, the user programs, and a quarter second of sleep.
 */
#include "guest.h"

#ifndef ROUNDS
#define ROUNDS 300
#endif
#define UNIT 100000

static volatile unsigned ticks;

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

void tick(void)
{
    spin(3 * UNIT);
    ticks++;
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
