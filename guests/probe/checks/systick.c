/* The same as systick.rs. */
#include "machine.h"

#define KERNRAY_IMPLEMENTATION
#include "kernray.h"

static void take_sample(struct kernray_sample *sample)
{
    sample->stack_end = UINTPTR_MAX; /* RAM goes on past the stacks. */
    sample->copy = true;
    kernray_record(sample);
}

KERNRAY_EXCEPTION_HANDLER(SysTick_Handler, take_sample)

void kernel_main(void)
{
    kernray_start(kernray_systick_start(2));
    work();
    kernray_stop();
    while (!kernray_drain(try_write, NULL))
        continue;
    power_off();
}
