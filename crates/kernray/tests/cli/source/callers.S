/* Each caller has a label after its call. Nothing here runs. */
#include "asm.h"
    .cfi_sections .eh_frame

#if defined(__x86_64__) || defined(__i386__)
#define CALL call
#define JUMP jmp
#define RETURN ret
#ifdef __x86_64__
#define POINTER *%rax
#define LINK rip
#else
#define POINTER *%eax
#define LINK eip
#endif
#define CALL_POINTER call POINTER
#define JUMP_POINTER jmp POINTER
#elif defined(__aarch64__)
#define CALL bl
#define JUMP b
#define RETURN ret
#define CALL_POINTER blr x0
#define JUMP_POINTER br x0
#define LINK x30
#elif defined(__arm__)
#define CALL bl
#define JUMP b
#define RETURN bx lr
#define CALL_POINTER blx r0
#define JUMP_POINTER bx r0
#define LINK lr
#else
#define CALL call
#define JUMP tail
#define RETURN ret
#define CALL_POINTER jalr a0
#define JUMP_POINTER jr a0
#define LINK ra
#endif

.macro caller name, call:vararg
function \name
    .cfi_undefined LINK
    .rept 8
    nop
    .endr
    \call
in_\name:
    nop
    RETURN
end_function \name
.endm

.macro leaf name, last:vararg
function \name
    nop
    \last
end_function \name
.endm

    .text
leaf _start, RETURN
leaf sampled, RETURN
leaf other, RETURN
leaf tail_caller, JUMP sampled
leaf chain, JUMP tail_caller
leaf runs_on, nop
leaf next, JUMP sampled
leaf stub, JUMP_POINTER
leaf task, JUMP task
leaf decoy, RETURN
leaf exit_hook, RETURN

caller direct, CALL sampled
caller indirect, CALL_POINTER
caller by_tail_calls, CALL chain
caller by_running_on, CALL runs_on
caller by_stub, CALL stub
caller calls_other, CALL other
caller calls_nothing, nop
