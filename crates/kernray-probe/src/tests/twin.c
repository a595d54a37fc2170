/* The C probe as a library, in the same world as the Rust one. See twins.rs. */
#include <stddef.h>
#include <stdint.h>

struct world {
    size_t cpu, task, now, clock_hz, meter, meter_step, announces;
} *world;

/* The model of counter_model.rs. */
struct machine {
    void (*cpuid)(uint32_t leaf, uint32_t *out);
    uint64_t (*read_msr)(uint32_t number);
    void (*write_msr)(uint32_t number, uint64_t value);
    void (*write_memory)(uintptr_t address, uint32_t value);
} machine;

#define KR_MODEL
#define kr_cpuid machine.cpuid
#define kr_read_msr machine.read_msr
#define kr_write_msr machine.write_msr
#define kr_write_memory machine.write_memory

#define KERNRAY_IMPLEMENTATION
#define KERNRAY_CPUS 2
#define KERNRAY_WORDS 256
#define KERNRAY_DEPTH 16
#define KERNRAY_CALLS 16
#define KERNRAY_CPU() world->cpu
#define KERNRAY_TASK() world->task
#define KERNRAY_SPACE() (world->task / 2)
#define KERNRAY_NOW() world->now
#define KERNRAY_CLOCK_HZ() world->clock_hz
#define KERNRAY_BUILD_ID "the build that ran, and what follows"
#define KERNRAY_BUILD_ID_SIZE 18
#define KERNRAY_ANNOUNCE() if (world->announces) kernray_name_task(1, 0, "init")
#define KERNRAY_METER() (world->meter += world->meter_step)
#define KERNRAY_METER_BITS 40
#define KERNRAY_METER_UNIT KERNRAY_UNIT_CYCLES
#define KERNRAY_METER_HZ() 3000000000
#include "../../include/kernray.h"

void start(size_t choice)
{
    struct kernray_sampling choices[] = {
        kernray_sampling_none(),
        kernray_sampling_interrupts(),
        kernray_sampling_timer(997),
        kernray_sampling_non_maskable(kernray_sampling_timer(100)),
    };
    kernray_start(choices[choice]);
}
