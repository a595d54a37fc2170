/*
 * A 32-bit PC kernel in C. It samples by NMI and counts calls, and the stream shares the serial
 * port with its log. The workload is that of ../mixed.c, compiled with the hooks.
 */
#include "machines/pc.h"

extern const char build_id[], symtab_start[], symtab_end[], stack_bottom[], stack_top[];

#define KERNRAY_IMPLEMENTATION
#define KERNRAY_CALLS 64
#define KERNRAY_BUILD_ID build_id
#include "kernray.h"

#define IO_APIC 0xfec00000
#define LOCAL_APIC 0xfee00000
#define NMI_VECTOR 2
#define SERIAL ((void *)0x3f8)
#define ROUNDS 40

void work(void), nmi_entry(void);

struct frame {
    uintptr_t edi, esi, ebp, esp, ebx, edx, ecx, eax, eip, cs, eflags;
};

static struct kernray_counter counter = {.event = KERNRAY_EVENT_CYCLES, .period = 1000003};
static bool has_counter;

__asm__("nmi_entry: pusha; push %esp; call nmi; pop %eax; popa; iret");

void nmi(const struct frame *frame)
{
    if (has_counter && !kernray_counter_acknowledge(&counter))
        return;
    kernray_record(&(struct kernray_sample){
        .address = frame->eip,
        .frame_pointer = frame->ebp,
        .stack_start = (uintptr_t)stack_bottom,
        .stack_end = (uintptr_t)stack_top,
        .interrupts_off = !(frame->eflags & 0x200),
    });
}

static const struct kernray_symtab symtab = {.start = symtab_start, .end = symtab_end};

void print_backtrace(void)
{
    uintptr_t callers[16], here = (uintptr_t)__builtin_frame_address(0);
    size_t count = kernray_callers(here, here, (uintptr_t)stack_top, callers, 16);
    print("backtrace:");
    for (size_t i = 0; i < count; i++) {
        const char *name = kernray_caller_at(&symtab, callers[i], NULL);
        print(" ");
        print(name ? name : "?");
    }
    print("\n");
}

/* The names are there once `kernray symtab --embed` has run. */
void profile_without_a_host(struct kernray_sampling sampling)
{
    static struct kernray_profile_row rows[64];
    static struct kernray_profile profile = {.symtab = &symtab, .rows = rows, .row_count = 64};
    kernray_start(sampling);
    for (int round = 0; round < ROUNDS; round++) {
        work();
        kernray_tally(&profile);
    }
    kernray_stop();
    kernray_print_profile(&profile, put_char);
    print_backtrace();
}

void kernel_main(void)
{
    load_interrupt_table();
    set_gate(NMI_VECTOR, nmi_entry);
    has_counter = kernray_counter_start(&counter, LOCAL_APIC) == KERNRAY_OK;
    struct kernray_sampling sampling =
        has_counter ? kernray_counter_sampling(&counter) : kernray_timer_nmi_start(1999, IO_APIC);

    kernray_start(sampling);
    for (int round = 0; round < ROUNDS; round++) {
        {
            KERNRAY_SPAN("work");
            work();
        }
        kernray_drain(kernray_uart16550, SERIAL);
        print("guest: a round is done\n");
    }
    kernray_stop();
    while (!kernray_drain(kernray_uart16550, SERIAL))
        continue;

    profile_without_a_host(sampling);
    power_off();
}
