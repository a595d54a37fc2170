#include "asm.h"

    .section .boot, "ax"
function _start
    .fnstart
    .cantunwind
    .cfi_undefined lr
    ldr sp, =stack_top
    ldr r0, =vectors
    mcr p15, 0, r0, c12, c0, 0
    mov r11, #0
    bl kernel_main
    .fnend
end_function _start

    .text
    .balign 32
vectors:
    .skip 0x18                  /* To the entry for an interrupt. */

/* Its frame is described twice: for the exception index, and as call-frame information. */
function interrupt_entry
    .fnstart
    .cfi_signal_frame
    .cfi_return_column 15       /* The pc, for the interrupted code still needs its lr. */
    sub lr, lr, #4
    srsdb sp!, #0x13            /* Move to the stack of the interrupted code. */
    cps #0x13
    .pad #4
    .save {pc}
    .cfi_def_cfa_offset 8
    .cfi_offset 15, -8
    push {r0-r3, r12, lr}
    .save {r0-r3, r12, lr}
    .cfi_def_cfa_offset 32
    .cfi_offset lr, -12
    ldr lr, [sp, #24]
    push {r11, lr}
    .pad #4
    .save {r11}
    .cfi_def_cfa_offset 40
    .cfi_offset r11, -40
    mov r11, sp
    bl timer_interrupt
    pop {r11, lr}
    pop {r0-r3, r12, lr}
    rfeia sp!
    .fnend
end_function interrupt_entry

function set_timer
    mrc p15, 0, r1, c14, c0, 0
    udiv r1, r1, r0
    mcr p15, 0, r1, c14, c3, 0
    mov r1, #1
    mcr p15, 0, r1, c14, c3, 1
    bx lr
end_function set_timer

function enable_interrupts
    cpsie i
    bx lr
end_function enable_interrupts

function power_off
    ldr r0, =0x84000008         /* PSCI's SYSTEM_OFF. */
    hvc #0
    b .
end_function power_off

/* The exception index refers to these, but nothing here throws. */
    .globl __aeabi_unwind_cpp_pr0, __aeabi_unwind_cpp_pr1
    .set __aeabi_unwind_cpp_pr0, 0
    .set __aeabi_unwind_cpp_pr1, 0
