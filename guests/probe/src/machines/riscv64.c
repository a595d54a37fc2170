/* QEMU's `virt` board, in supervisor mode under OpenSBI. It calls kernel_main and interrupt. */
#include "machine.h"

#define FINISHER 0x100000
#define SAVED "1, 5, 6, 7, 10, 11, 12, 13, 14, 15, 16, 17, 28, 29, 30, 31"

__asm__(".pushsection .boot, \"ax\"\n"
        ".globl _start\n"
        "_start: lla sp, stack_top; lla t0, interrupt_entry; csrw stvec, t0; csrsi sstatus, 2\n"
        "li s0, 0; call kernel_main\n"
        ".balign 4\n"
        "interrupt_entry: addi sp, sp, -256\n"
        ".irp n, " SAVED "\n sd x\\n, 8 * \\n(sp)\n .endr\n"
        "csrr a0, sepc; mv a1, s0; mv a2, ra; call interrupt\n"
        ".irp n, " SAVED "\n ld x\\n, 8 * \\n(sp)\n .endr\n"
        "addi sp, sp, 256; sret\n"
        ".popsection");

void put_char(char c)
{
    *(volatile char *)VIRT_UART = c;
}

void power_off(void)
{
    for (;;)
        MMIO(FINISHER) = 0x5555;
}
