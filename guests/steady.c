/*
 * A workload whose profile is known, flat or with stacks. It needs no device and never powers off.
 *
 *     60%  kernel_main > work > heavy
 *     30%  kernel_main > work > light
 *     10%  kernel_main > work > descend (3 deep) > rare
 */
#include <stdint.h>

#define UNIT 20000ul
#define SPIN(units) \
    for (uint32_t turns = (units) * UNIT; turns--;) \
    __asm__ volatile("")

void heavy(void)
{
    SPIN(6);
}

void light(void)
{
    SPIN(3);
}

void rare(void)
{
    SPIN(1);
}

void descend(unsigned depth)
{
    if (depth > 1)
        descend(depth - 1);
    else
        rare();
}

void work(void)
{
    heavy();
    light();
    descend(3);
}

void kernel_main(void)
{
    /* A function that is known never to return need not keep its caller's address. */
    for (volatile int goes_on = 1; goes_on;)
        work();
}
