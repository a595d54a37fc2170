/* QEMU boots a 64-bit ELF through this note, in 32-bit protected mode. */
    .section .note.pvh, "a", @note
    .balign 4
    .long 4, 8, 18
    .asciz "Xen"
    .quad _start

/* Needs `top_table`, and 64-bit code in the first entry of a GDT that is loaded. */
.macro enter_long_mode
    mov $0x20, %eax             /* Physical address extension, */
    mov %eax, %cr4
    mov $top_table, %eax
    mov %eax, %cr3
    mov $0xc0000080, %ecx       /* long mode, */
    rdmsr
    or $0x100, %eax
    wrmsr
    mov $0x80000011, %eax       /* and paging. */
    mov %eax, %cr0
    ljmp $8, $1f
    .code64
1:  xor %ebp, %ebp
    mov %ebp, %ss
.endm
