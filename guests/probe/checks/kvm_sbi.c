/*
 * Firmware for QEMU's `virt` board that stands in for the SBI's PMU extension in KVM. As there,
 * cycles and instructions get counters 0 and 2 whatever the guest asks for, neither runs until it is
 * started, and `scountovf` stays zero. The machine's timer makes the overflows.
 */
#include <stdbool.h>
#include <stdint.h>

#define TIMER_COMPARE (*(volatile uint64_t *)0x2004000)
#define TIME (*(volatile uint64_t *)0x200bff8)
#define CYCLES_PER_TICK 100
#define OVERFLOW_INTERRUPT (1 << 13)
#define SAVED "1, 5, 6, 7, 10, 11, 12, 13, 14, 15, 16, 17, 28, 29, 30, 31"

enum { COUNT_COUNTERS, DESCRIBE, CONFIGURE, START, STOP };
enum { ALREADY_STARTED = -7, ALREADY_STOPPED = -8 };

__asm__(".pushsection .boot, \"ax\"\n"
        ".globl _start\n"
        "_start: lla t0, stack_top; csrw mscratch, t0; lla t0, trap_entry; csrw mtvec, t0\n"
        "li t0, -1; csrw pmpaddr0, t0; csrw mcounteren, t0; csrw mcountinhibit, t0; csrwi pmpcfg0, 0x1f\n"
        "li t0, 1 << 13; csrw mideleg, t0\n"
        "li t0, 1 << 11; csrw mstatus, t0; li t0, 0x80200000; csrw mepc, t0; mret\n"
        ".balign 4\n"
        "trap_entry: csrrw sp, mscratch, sp; addi sp, sp, -256\n"
        ".irp n, " SAVED "\n sd x\\n, 8 * \\n(sp)\n .endr\n"
        "addi a0, sp, 80; call trap\n"
        ".irp n, " SAVED "\n ld x\\n, 8 * \\n(sp)\n .endr\n"
        "addi sp, sp, 256; csrrw sp, mscratch, sp; mret\n"
        ".popsection");

/* Returns the error, and leaves the value in a[1]. */
static long pmu_call(long a[8])
{
    static bool is_started[3];
    long function = a[6], counter = a[0];
    if (function == COUNT_COUNTERS) {
        a[1] = 8;
    } else if (function == DESCRIBE) {
        a[1] = 0xc00 + counter;
    } else if (function == CONFIGURE) {
        a[1] = a[3] == 1 ? 0 : 2;
    } else if (is_started[counter] == (function == START)) {
        return function == START ? ALREADY_STARTED : ALREADY_STOPPED;
    } else if ((is_started[counter] = function == START)) {
        __asm__ volatile("csrc mcountinhibit, %0" : : "r"(1 << counter));
        if (a[3]) {
            TIMER_COMPARE = TIME - a[3] / CYCLES_PER_TICK;
            __asm__ volatile("csrs mie, %0" : : "r"(0x80));
        }
    } else {
        __asm__ volatile("csrs mcountinhibit, %0; csrc mie, %1" : : "r"(1 << counter), "r"(counter ? 0 : 0x80));
    }
    return 0;
}

/* `a` holds the guest's a0 to a7. */
void trap(long a[8])
{
    long cause;
    __asm__ volatile("csrr %0, mcause" : "=r"(cause));
    if (cause < 0) {
        __asm__ volatile("csrc mie, %0; csrs mip, %1" : : "r"(0x80), "r"(OVERFLOW_INTERRUPT));
    } else {
        a[0] = pmu_call(a);
        __asm__ volatile("csrr t0, mepc; addi t0, t0, 4; csrw mepc, t0" : : : "t0");
    }
}
