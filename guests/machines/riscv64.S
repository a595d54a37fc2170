/* Runs in machine mode, with no firmware. Every CPU starts here. */
#include "asm.h"

    .section .boot, "ax"
function _start
    .cfi_undefined ra
    la t0, interrupt_entry
    csrw mtvec, t0
    li s0, 0
    csrr t0, mhartid
    bnez t0, 1f
    la sp, stack_top
    call kernel_main
1:  addi t0, t0, -1
    bnez t0, 2f
    la sp, second_stack_top
    call second_cpu_main
2:  wfi
    j 2b
end_function _start

    .text
    .balign 4
function interrupt_entry
    .cfi_signal_frame
    .cfi_return_column 64       /* Not ra, which the interrupted code still needs. */
    addi sp, sp, -256
    .cfi_def_cfa_offset 256
    .irp n, 1, 5, 6, 7, 10, 11, 12, 13, 14, 15, 16, 17, 28, 29, 30, 31
    sd x\n, 8 * \n(sp)
    .endr
    .cfi_offset ra, 8 - 256
    csrr t0, mepc
    sd s0, 16(sp)
    sd t0, 24(sp)
    .cfi_offset s0, 16 - 256
    .cfi_offset 64, 24 - 256
    addi s0, sp, 32
    call timer_interrupt
    .irp n, 1, 5, 6, 7, 10, 11, 12, 13, 14, 15, 16, 17, 28, 29, 30, 31
    ld x\n, 8 * \n(sp)
    .endr
    ld s0, 16(sp)
    addi sp, sp, 256
    mret
end_function interrupt_entry
