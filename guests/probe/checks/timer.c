/* The same as timer.rs. The way with one CPU is a build of its own. */
#include "machines/pc.h"

static volatile unsigned nmis[2], is_second_cpu_up;

/* The CPU's APIC id. */
static unsigned cpu(void)
{
    unsigned eax = 1, ebx;
    __asm__ volatile("cpuid" : "+a"(eax), "=b"(ebx) : : "ecx", "edx");
    return ebx >> 24;
}

#define KERNRAY_IMPLEMENTATION
#define KERNRAY_CPU() cpu()
#include "kernray.h"

#define WAY MMIO(0x2000000)
#define IO_APIC 0xfec00000
#define LOCAL_APIC 0xfee00000

enum { JOINED = 2, JOINED_IN_X2APIC_MODE };

void nmi_entry(void);
extern const char real_mode[], real_mode_end[];

__asm__("nmi_entry: pusha; pushl 32(%esp); call nmi; pop %eax; popa; iret\n"
        ".code16\n"
        "real_mode: lgdtl %cs:1f - real_mode; mov $1, %eax; mov %eax, %cr0; ljmpl $8, $2f\n"
        "1: .word 23; .long 3f\n"
        "real_mode_end: .code32\n"
        "2: mov $16, %eax; mov %eax, %ds; mov %eax, %es; mov %eax, %ss\n"
        "mov $second_stack_top, %esp; call second_main\n"
        "3: .quad 0, 0x00cf9b000000ffff, 0x00cf93000000ffff");

void nmi(uintptr_t eip)
{
    kernray_timer_nmi_relay();
    if (nmis[cpu()]++ < 100)
        kernray_record(&(struct kernray_sample){.address = eip});
}

static void join(void)
{
    if (WAY == JOINED_IN_X2APIC_MODE)
        __asm__ volatile("rdmsr; or $1 << 10, %%eax; wrmsr" : : "c"(0x1b) : "eax", "edx");
    if (WAY >= JOINED && !kernray_timer_nmi_join(LOCAL_APIC))
        power_off();
}

void second_main(void)
{
    load_interrupt_table();
    is_second_cpu_up = 1;
    while (!nmis[0])
        __builtin_ia32_pause();
    join();
    for (;;)
        __builtin_ia32_pause();
}

static void start_second_cpu(void)
{
    for (int i = 0; i < real_mode_end - real_mode; i++)
        ((volatile char *)0x8000)[i] = real_mode[i];
    MMIO(LOCAL_APIC + 0x310) = 1 << 24;
    MMIO(LOCAL_APIC + 0x300) = 0x4500; /* INIT. */
    MMIO(LOCAL_APIC + 0x300) = 0x4608; /* Start at 0x8000. */
    while (!is_second_cpu_up)
        __builtin_ia32_pause();
}

static void wait_for_nmis(void)
{
    while (nmis[0] <= 100 || nmis[KERNRAY_CPUS - 1] <= 100)
        __builtin_ia32_pause();
}

void kernel_main(void)
{
    load_interrupt_table();
    set_gate(2, nmi_entry);
    if (KERNRAY_CPUS > 1)
        start_second_cpu();
    join();
    kernray_start(kernray_timer_nmi_start(UINT32_MAX, IO_APIC));
    wait_for_nmis();
    kernray_timer_nmi_stop(IO_APIC);
    nmis[0] = nmis[1] = 0;
    kernray_timer_nmi_start(UINT32_MAX, IO_APIC);
    wait_for_nmis();
    kernray_timer_nmi_stop(IO_APIC);
    kernray_stop();
    while (!kernray_drain(kernray_uart16550, (void *)0x3f8))
        continue;
    power_off();
}
