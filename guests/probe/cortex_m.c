/* Firmware in C that samples on SysTick. The workload is that of ../mixed.c. */
#include "machine.h"

#define KERNRAY_IMPLEMENTATION
#define KERNRAY_WORDS 8192
#define KERNRAY_BUILD_ID build_id
#include "kernray.h"

static void take_sample(struct kernray_sample *sample)
{
    sample->stack_end = (uintptr_t)stack_top;
    sample->copy = true; /* GCC's Thumb frames cannot be walked, and Clang 14 gives a leaf none. */
    kernray_record(sample);
}

KERNRAY_EXCEPTION_HANDLER(SysTick_Handler, take_sample)

void kernel_main(void)
{
    kernray_start(kernray_systick_start(25013));
    for (int round = 0; round < 100; round++) {
        work();
        kernray_drain(try_write, NULL);
    }
    kernray_systick_stop();
    kernray_stop();
    while (!kernray_drain(try_write, NULL))
        continue;
    power_off();
}
