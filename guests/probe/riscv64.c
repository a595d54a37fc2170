/*
 * A RISC-V kernel in C. It samples on a cycle counter's overflow, into a memory-mapped 16550. The
 * workload is that of ../mixed.c.
 */
#include "machine.h"

#define KERNRAY_IMPLEMENTATION
#define KERNRAY_BUILD_ID build_id
#include "kernray.h"

static struct kernray_counter cycles = {.event = KERNRAY_EVENT_CYCLES, .period = 50021};
static struct kernray_uart uart = {.address = VIRT_UART, .fifo = true};

void interrupt(uintptr_t sepc, uintptr_t s0, uintptr_t ra)
{
    if (!kernray_counter_acknowledge(&cycles))
        return;
    kernray_record(&(struct kernray_sample){
        .address = sepc,
        .frame_pointer = s0,
        .link = ra,
        .stack_start = (uintptr_t)stack_bottom,
        .stack_end = (uintptr_t)stack_top,
    });
}

void kernel_main(void)
{
    if (kernray_counter_start(&cycles) != KERNRAY_OK) {
        print("guest: this machine has no usable performance counters\n");
        power_off();
    }
    kernray_start(kernray_counter_sampling(&cycles));
    for (int round = 0; round < 40; round++) {
        work();
        kernray_drain(kernray_uart16550_mmio, &uart);
    }
    kernray_counter_stop(&cycles);
    kernray_stop();
    while (!kernray_drain(kernray_uart16550_mmio, &uart))
        continue;
    power_off();
}
