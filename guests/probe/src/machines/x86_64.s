    .section .boot, "ax"
    .globl _start
    .code32
_start:
    mov $.Lreal_mode, %esi
    mov $0x8000, %edi
    mov $.Lreal_mode_end - .Lreal_mode, %ecx
    rep movsb
    mov $nmi_entry, %eax
    mov %ax, gates + 2 * 16
    shr $16, %eax
    mov %ax, gates + 2 * 16 + 6
    mov $0xff, %al              /* Mask the old interrupt controller. */
    out %al, $0x21
    movl $1, 0xfed00010         /* Start the HPET. */
    lgdt .Lgdt_pointer
    mov $stack_top, %esp
    mov $kernel_main, %ebx
    mov $numbers, %esi
    jmp .Llong_mode

    .code16
.Lreal_mode:
    lgdtl %cs:.Lgdt_pointer - .Lreal_mode
    mov $1, %eax
    mov %eax, %cr0
    ljmpl $16, $.Lsecond_cpu
.Lgdt_pointer:
    .word 4 * 8 - 1
    .long gdt
.Lreal_mode_end:

    .code32
.Lsecond_cpu:
    mov $24, %eax
    mov %eax, %ds
    mov $second_stack_top, %esp
    mov $second_cpu_main, %ebx
    mov $numbers + 8, %esi
.Llong_mode:
    enter_long_mode
    mov $0xc0000101, %ecx       /* The base of GS. */
    mov %esi, %eax
    xor %edx, %edx
    wrmsr
    lidt gates_pointer
    sti
    call *%rbx
    .size _start, . - _start

    .text
nmi_entry:
    .irp register, rbp, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
    push %\register
    .endr
    mov %rsp, %rdi
    push %rdi                   /* Align the stack. */
    call nmi
    pop %rdi
    .irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax, rbp
    pop %\register
    .endr
    iretq

    .data
    .balign 4096
top_table:
    .quad middle_table + 3
    .balign 4096
middle_table:
    .quad directories + 3, directories + 0x1003, directories + 0x2003, directories + 0x3003
    .balign 4096
directories:
    .rept 2048
    .quad (. - directories) * 0x40000 + 0x83
    .endr
gdt:                            /* 64-bit code, 32-bit code, data. */
    .quad 0, 0x00209a0000000000, 0x00cf9a000000ffff, 0x00cf92000000ffff
numbers:
    .quad 0, 1
gates:                          /* Only the NMI's is present. */
    .quad 0, 0, 0, 0, 0x8e0000080000, 0
gates_pointer:
    .word 3 * 16 - 1
    .quad gates
    .text
