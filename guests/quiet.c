/* For the workloads that start no timer, and have nothing for a second CPU to do. */
#include "guest.h"

volatile int is_next_tick_long;

void tick(void) {}

void second_cpu_main(void)
{
    for (;;)
        wait_for_interrupt();
}
