/* A Multiboot kernel: QEMU starts it in protected mode, with paging off. */
#include "asm.h"

    .section .boot, "ax"
    .long 0x1badb002, 0, -0x1badb002

function _start
    .cfi_undefined eip
    mov $stack_top, %esp
    lgdt gdt_pointer
    ljmp $8, $1f
1:  xor %ebp, %ebp
    call kernel_main
end_function _start

    .text
function interrupt_entry
    .cfi_signal_frame
    .cfi_def_cfa_offset 12      /* The CPU has pushed eflags, cs and eip. */
    .cfi_offset eip, -12
    push %ebp
    .cfi_adjust_cfa_offset 4
    .cfi_offset ebp, -16
    mov %esp, %ebp
    pusha
    .cfi_adjust_cfa_offset 32
    call timer_interrupt
    popa
    .cfi_adjust_cfa_offset -32
    pop %ebp
    .cfi_adjust_cfa_offset -4
    .cfi_restore ebp
    iret
end_function interrupt_entry

    .data
gdt:
    .quad 0, 0x00cf9a000000ffff, 0x00cf92000000ffff
gdt_pointer:
    .word . - gdt - 1
    .long gdt
