/* For the machines whose devices no workload uses: sets up a stack, unless the VMM does, and calls
   kernel_main(). */
#include "asm.h"

    .section .boot, "ax"
function _start
#if defined(__x86_64__)
    .cfi_undefined rip
    call kernel_main

#elif defined(__i386__)
    .cfi_undefined eip
    call kernel_main

#elif defined(__mips__)
    .cfi_undefined $ra
#if __mips == 64
    dla $sp, stack_top - 32
#else
    la $sp, stack_top - 32
#endif
    jal kernel_main

#elif defined(__powerpc__)
    .cfi_undefined lr
#ifdef __powerpc64__
#ifdef __LITTLE_ENDIAN__
#define MSR_LE 1
#else
#define MSR_LE 0
#endif
    /* The firmware leaves the CPU 32-bit and big-endian, whatever this file's byte order. */
    .byte 0x48, 0x00, 0x00, 0x05    /* bl .+4 */
    .byte 0x7d, 0x68, 0x02, 0xa6    /* mflr 11 */
    .byte 0x39, 0x6b, 0x00, 0x20    /* addi 11, 11, 32 */
    .byte 0x7d, 0x7a, 0x03, 0xa6    /* mtsrr0 11 */
    .byte 0x39, 0x40, 0x00, 0x01    /* li 10, 1 */
    .byte 0x79, 0x4a, 0xf8, 0x06    /* sldi 10, 10, 63 */
    .byte 0x61, 0x4a, 0x00, MSR_LE  /* ori 10, 10, MSR_LE */
    .byte 0x7d, 0x5b, 0x03, 0xa6    /* mtsrr1 10 */
    .byte 0x4c, 0x00, 0x00, 0x24    /* rfid */
#endif
    lis 1, (stack_top - 64)@ha
    addi 1, 1, (stack_top - 64)@l
    bl kernel_main
    nop

#elif defined(__s390x__)
    .cfi_undefined %r14
    larl %r15, stack_top - 160
    brasl %r14, kernel_main

#elif defined(__loongarch__)
    .cfi_undefined 1
    la.pcrel $sp, stack_top
    bl kernel_main

#elif defined(__riscv)
    .cfi_undefined ra
    la sp, stack_top
    call kernel_main

#elif defined(__aarch64__)
    .cfi_undefined lr
    adr x0, stack_top
    mov sp, x0
    bl kernel_main

#elif defined(__arm__)
    .cfi_undefined lr
    movw sp, :lower16:stack_top
    movt sp, :upper16:stack_top
    bl kernel_main

#elif defined(__AVR__)
    ldi r16, 0x10                   /* The stack pointer's high byte. Data is a space of its own. */
    out 0x3e, r16
    clr r1
    call kernel_main
#endif
end_function _start
