#include "asm.h"
#include "long_mode.s"

    .section .boot, "ax"
function _start
    .cfi_undefined rip
    .code32
    lgdt gdt_pointer
    enter_long_mode
    mov $stack_top, %esp
    call kernel_main
end_function _start

    .text
function interrupt_entry
    .cfi_signal_frame
    .cfi_def_cfa_offset 40      /* The CPU has pushed ss, rsp, rflags, cs and rip. */
    .cfi_offset rsp, -16
    .cfi_offset rip, -40
    push %rbp
    .cfi_adjust_cfa_offset 8
    .cfi_offset rbp, -48
    mov %rsp, %rbp
    .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, rbx
    push %\register
    .cfi_adjust_cfa_offset 8
    .endr
    call timer_interrupt
    .irp register, rbx, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax, rbp
    pop %\register
    .cfi_adjust_cfa_offset -8
    .endr
    .cfi_restore rbp
    iretq
end_function interrupt_entry

/* Runs the program at the address in rdi, and returns when it exits. */
function enter_user_mode
    .irp register, rbp, rbx, r12, r13, r14, r15
    push %\register
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset \register, 0
    .endr
    mov %rsp, task_state + 4    /* Interrupts from user mode arrive on this stack. */
    xor %ebp, %ebp
    push $16 + 3
    push $0
    push $0x202
    push $24 + 3
    push %rdi
    iretq
    .globl exit_entry
exit_entry:
    mov task_state + 4, %rsp
    .irp register, r15, r14, r13, r12, rbx, rbp
    pop %\register
    .cfi_adjust_cfa_offset -8
    .endr
    ret
end_function enter_user_mode

    .data
    .balign 4096
    .globl boot_directory, gdt, ping_image, pong_image
top_table:                      /* The last entries are for high.ld. */
    .quad middle_table + 3
    .org top_table + 511 * 8
    .quad middle_table + 3
    .balign 4096
middle_table:
    .quad boot_directory + 3
    .org middle_table + 511 * 8
    .quad boot_directory + 3
    .balign 4096
boot_directory:
    .quad 0x83                  /* The first 2 MiB, for the kernel alone. */
    .balign 4096
ping_image:
    .incbin "ping.bin"
    .balign 4096
pong_image:
    .incbin "pong.bin"
    .balign 4096
gdt:                            /* Kernel code, user data, user code, room for the task state. */
    .quad 0, 0x00209a0000000000, 0x0000f20000000000, 0x0020fa0000000000, 0, 0
gdt_pointer:
    .word . - gdt - 1
    .long gdt
