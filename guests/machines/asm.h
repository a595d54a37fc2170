/* Assembly functions with a symbol, a size and call-frame information, as a compiler's have. */
    .cfi_sections .debug_frame

.macro function name
    .globl \name
    .type \name, %function
\name:
    .cfi_startproc
.endm

.macro end_function name
    .cfi_endproc
    .size \name, . - \name
.endm
