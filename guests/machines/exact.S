/*
 * Functions for exact.c that have the same length on every machine. Each of these macros is one
 * instruction, unless its name ends in their number.
 */
#include "asm.h"

#if defined __x86_64__ || defined __i386__

#ifdef __i386__
#define N %eax
#else
#define N %edi
#endif
#define SET(value)       mov $(value), N
#define DECREMENT        dec N
#define AGAIN_2(label)   dec N; jnz label
#define IF_ZERO_2(label) test N, N; jz label
#define CALL(callee)     call callee
#define JUMP(callee)     jmp callee
#define RETURN           ret
#define PROLOGUE_2       nop; nop
#define EPILOGUE_3       nop; nop; ret
#define MASK             cli
#define UNMASK           sti

#elif defined __aarch64__

#define SET(value)       mov w0, value
#define DECREMENT        sub w0, w0, 1
#define AGAIN_2(label)   subs w0, w0, 1; b.ne label
#define IF_ZERO_2(label) cmp w0, 0; b.eq label
#define CALL(callee)     bl callee
#define JUMP(callee)     b callee
#define RETURN           ret
#define PROLOGUE_2       sub sp, sp, 16; str x30, [sp]
#define EPILOGUE_3       ldr x30, [sp]; add sp, sp, 16; ret
#define MASK             msr daifset, 2
#define UNMASK           msr daifclr, 2

#elif defined __arm__

    .syntax unified
#define SET(value)       movw r0, value
#define DECREMENT        subs r0, r0, 1
#define AGAIN_2(label)   subs r0, r0, 1; bne label
#define IF_ZERO_2(label) cmp r0, 0; beq label
#define CALL(callee)     bl callee
#define JUMP(callee)     b callee
#define RETURN           bx lr
#define PROLOGUE_2       push {r4, lr}; nop
#define EPILOGUE_3       nop; nop; pop {r4, pc}
#define MASK             cpsid i
#define UNMASK           cpsie i

#elif defined __riscv

#define SET(value)       li a0, value
#define DECREMENT        addi a0, a0, -1
#define AGAIN_2(label)   addi a0, a0, -1; bnez a0, label
#define IF_ZERO_2(label) nop; beqz a0, label
#define CALL(callee)     jal callee
#define JUMP(callee)     j callee
#define RETURN           ret
#define PROLOGUE_2       addi sp, sp, -16; sd ra, (sp)
#define EPILOGUE_3       ld ra, (sp); addi sp, sp, 16; ret
#define MASK             csrci mstatus, 8
#define UNMASK           csrsi mstatus, 8

#endif

    .text

/* 4 instructions. */
function leaf
    nop; nop; nop
    RETURN
end_function leaf

/* 2 N + 1. Its loop goes back to its first instruction. */
function countdown
1:  AGAIN_2(1b)
    RETURN
end_function countdown

/* 8 + 21 + 4 = 33. */
function outer
    PROLOGUE_2
    SET(10)
    CALL(countdown)
    CALL(leaf)
    EPILOGUE_3
end_function outer

/* 9 N + 3. */
function descend
    IF_ZERO_2(1f)
    PROLOGUE_2
    DECREMENT
    CALL(descend)
    EPILOGUE_3
1:  RETURN
end_function descend

/* 2 + 4 = 6, with a tail call. */
function hop
    nop
    JUMP(leaf)
end_function hop

/* 3 N + 3, in tail calls of each other. N is even. */
function even
    IF_ZERO_2(1f)
    DECREMENT
    JUMP(odd)
1:  RETURN
end_function even

function odd
    DECREMENT
    JUMP(even)
end_function odd

/* Runs 2 + 4001 + 1 = 4004 instructions with interrupts off. */
function critical
    PROLOGUE_2
    MASK
    SET(2000)
    CALL(countdown)
    UNMASK
    EPILOGUE_3
end_function critical
