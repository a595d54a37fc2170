#include "asm.h"

    .section .boot, "ax"
function _start
    .cfi_undefined x30
    adr x0, stack_top
    mov sp, x0
    adr x0, vectors
    msr vbar_el1, x0
    mov x29, #0
    bl kernel_main
end_function _start

    .text
    .balign 2048
vectors:
    .skip 0x280                 /* To the entry for an interrupt of the kernel. */
function interrupt_entry
    .cfi_signal_frame
    .cfi_return_column 32       /* The pc, for the interrupted code still needs its x30. */
    .cfi_register 32, 33
    sub sp, sp, #176
    .cfi_def_cfa_offset 176
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18
    str x\n, [sp, #24 + 8 * \n]
    .endr
    str x30, [sp, #16]
    .cfi_rel_offset x30, 16
    mrs x0, elr_el1
    stp x29, x0, [sp]
    .cfi_rel_offset x29, 0
    .cfi_rel_offset 32, 8
    mov x29, sp
    bl timer_interrupt
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18
    ldr x\n, [sp, #24 + 8 * \n]
    .endr
    ldr x29, [sp]
    ldr x30, [sp, #16]
    add sp, sp, #176
    eret
end_function interrupt_entry

function set_timer
    mrs x1, cntfrq_el0
    udiv w1, w1, w0
    msr cntv_tval_el0, x1
    mov x1, #1
    msr cntv_ctl_el0, x1
    ret
end_function set_timer

function enable_interrupts
    msr daifclr, #2
    ret
end_function enable_interrupts

function power_off
    ldr w0, =0x84000008         /* PSCI's SYSTEM_OFF. */
    hvc #0
    b .
end_function power_off
