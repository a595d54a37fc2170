/* Where a user program starts, and its one system call: exit. */
    .cfi_sections .debug_frame
    .section .boot, "ax"
    .globl _start
    .type _start, @function
_start:
    .cfi_startproc
    .cfi_undefined rip
    mov $stack_top, %esp
    call main
    int $0x80
    .cfi_endproc
    .size _start, . - _start
