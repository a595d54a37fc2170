/*
 * A workload that misleads. scramble() runs about 97% of the instructions and has no branch.
 * An emulator stops only between blocks of code, so a sampler that stops it seldom lands there.
 */
#include "guest.h"

#define CALLS 5000000

/* Aligned, because the end of a page would cut its block in two. */
__attribute__((aligned(2048))) unsigned scramble(unsigned x)
{
#pragma unroll
    for (int step = 0; step < 100; step++) {
        x = (x ^ x >> 7) + 1;
        __asm__ volatile("" : "+r"(x));
    }
    return x;
}

void work(void)
{
    for (unsigned call = 0; call < CALLS; call++)
        scramble(call);
}

void kernel_main(void)
{
    print("guest: working\n");
    work();
    print("guest: done\n");
    power_off();
}
