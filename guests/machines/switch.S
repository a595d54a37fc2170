/*
 * What tasks.c and exact.c need of a machine. switch_stacks(save, load) leaves 16 words on the
 * old stack: the registers that a callee keeps, the state of any trap that it is called in, and last
 * its return address.
 */
#include "asm.h"

    .text
#if defined __x86_64__ || defined __i386__

#ifdef __x86_64__

function switch_stacks
    sub $120, %rsp
    .cfi_def_cfa_offset 128
    .set slot, 0
    .irp register, rbp, rbx, r12, r13, r14, r15
    mov %\register, slot(%rsp)
    .set slot, slot + 8
    .endr
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    .set slot, 0
    .irp register, rbp, rbx, r12, r13, r14, r15
    mov slot(%rsp), %\register
    .set slot, slot + 8
    .endr
    add $120, %rsp
    .cfi_def_cfa_offset 8
    ret
end_function switch_stacks

function task_entry
    .cfi_undefined rip
    call run_task
end_function task_entry

#else

function switch_stacks
    mov 4(%esp), %eax
    mov 8(%esp), %edx
    sub $28, %esp
    pusha
    .cfi_def_cfa_offset 64
    mov %esp, (%eax)
    mov %edx, %esp
    popa
    add $28, %esp
    .cfi_def_cfa_offset 4
    ret
end_function switch_stacks

function task_entry
    .cfi_undefined eip
    call run_task
end_function task_entry

#endif

function mask_interrupts
    cli
    ret
end_function mask_interrupts

function unmask_interrupts
    sti
    ret
end_function unmask_interrupts

#elif defined __arm__

    .syntax unified
function switch_stacks
    push {r4-r11, lr}
    sub sp, sp, #28
    .cfi_def_cfa_offset 64
    .cfi_offset lr, -4
    mov r2, sp
    str r2, [r0]
    mov sp, r1
    add sp, sp, #28
    pop {r4-r11, pc}
end_function switch_stacks

function task_entry
    .cfi_undefined lr
#ifdef __thumb__
    /* A Cortex-M is in a handler here, and leaves it by a made-up frame. */
    ldr r0, =run_task
    bic r0, r0, #1
    mov r1, #1 << 24
    push {r0, r1}
    sub sp, sp, #24
    mvn lr, #6
    bx lr
#else
    bl run_task
#endif
end_function task_entry

function mask_interrupts
    cpsid i
    bx lr
end_function mask_interrupts

function unmask_interrupts
    cpsie i
    bx lr
end_function unmask_interrupts

#elif defined __aarch64__

function switch_stacks
    sub sp, sp, #128
    .cfi_def_cfa_offset 128
    .irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29
    str x\n, [sp, #8 * (\n - 19)]
    .endr
    mrs x2, elr_el1
    mrs x3, spsr_el1
    stp x2, x3, [sp, #96]
    str x30, [sp, #120]
    .cfi_offset x30, -8
    mov x2, sp
    str x2, [x0]
    mov sp, x1
    .irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29
    ldr x\n, [sp, #8 * (\n - 19)]
    .endr
    ldp x2, x3, [sp, #96]
    msr elr_el1, x2
    msr spsr_el1, x3
    ldr x30, [sp, #120]
    .cfi_restore x30
    add sp, sp, #128
    .cfi_def_cfa_offset 0
    ret
end_function switch_stacks

function task_entry
    .cfi_undefined x30
    bl run_task
end_function task_entry

function mask_interrupts
    msr daifset, #2
    ret
end_function mask_interrupts

function unmask_interrupts
    msr daifclr, #2
    ret
end_function unmask_interrupts

#elif defined __riscv

function switch_stacks
    addi sp, sp, -128
    .cfi_def_cfa_offset 128
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11
    sd s\n, 8 * \n(sp)
    .endr
    csrr t0, mepc
    csrr t1, mstatus
    sd t0, 96(sp)
    sd t1, 104(sp)
    sd ra, 120(sp)
    .cfi_offset ra, -8
    sd sp, (a0)
    mv sp, a1
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11
    ld s\n, 8 * \n(sp)
    .endr
    ld t0, 96(sp)
    ld t1, 104(sp)
    csrw mepc, t0
    csrw mstatus, t1
    ld ra, 120(sp)
    .cfi_restore ra
    addi sp, sp, 128
    .cfi_def_cfa_offset 0
    ret
end_function switch_stacks

function task_entry
    .cfi_undefined ra
    call run_task
end_function task_entry

function mask_interrupts
    csrci mstatus, 8
    ret
end_function mask_interrupts

function unmask_interrupts
    csrsi mstatus, 8
    ret
end_function unmask_interrupts

#endif
