/* The same as sbi.rs. */
#include "machine.h"

#define KERNRAY_IMPLEMENTATION
#include "kernray.h"

static struct kernray_counter cycles = {.event = KERNRAY_EVENT_CYCLES, .period = 50021};
static struct kernray_counter too_short = {.event = KERNRAY_EVENT_CYCLES, .period = 1999};
static struct kernray_counter meter = {.event = KERNRAY_EVENT_INSTRUCTIONS};
static volatile unsigned overflow_count;

void interrupt(uintptr_t sepc, uintptr_t s0, uintptr_t ra)
{
    (void)sepc, (void)s0, (void)ra;
    overflow_count += kernray_counter_acknowledge(&cycles);
}

static void say(bool is_true, const char *what)
{
    if (is_true) {
        print("guest: ");
        print(what);
        print("\n");
    }
}

static unsigned overflows(void)
{
    overflow_count = 0;
    work();
    return overflow_count;
}

static bool counts(void)
{
    uint64_t before = kernray_counter_read(&meter);
    __asm__ volatile(".rept 1000; nop; .endr");
    return kernray_counter_read(&meter) - before - 1000 < 100;
}

void kernel_main(void)
{
    say(kernray_counter_start(&too_short) == KERNRAY_PERIOD_TOO_SHORT, "refused");

    say(kernray_counter_start(&meter) == KERNRAY_OK && counts(), "counts");
    kernray_counter_stop(&meter);
    say(counts(), "still counts");

    for (int restart = 0; restart < 2; restart++) {
        say(kernray_counter_start(&cycles) == KERNRAY_OK && overflows() >= 10, "samples");
        kernray_counter_stop(&cycles);
        say(overflows() > 0, "still samples");
    }
    power_off();
}
