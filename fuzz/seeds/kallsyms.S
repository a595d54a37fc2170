/*
 * The least that passes for a Linux kernel with kallsyms: 320 functions, pointers to them, the
 * banner and the table. It is all data, so it assembles for any machine.
 * LINUX is 44, 61, 64 or 70: the version whose layout it has. With RUNNING it also has a trap
 * vector, notes, BTF, ORC, and the lists of running.c.
 */
#define FUNCTIONS 320
#ifdef RUNNING
#define VARIABLES __start_notes, __stop_notes, __start_BTF, __stop_BTF, modules, bpf_kallsyms, \
	__start_orc_unwind_ip, __stop_orc_unwind_ip, __start_orc_unwind, __stop_orc_unwind
#define COUNT (FUNCTIONS + 12)
#else
#define COUNT (FUNCTIONS + 2)
#endif
#if __SIZEOF_POINTER__ == 8
#define POINTER .quad
#else
#define POINTER .long
#endif
#if LINUX == 70
#define ARRAY .balign 4, 0
#else
#define ARRAY .balign __SIZEOF_POINTER__, 0
#endif
#if LINUX == 44
#define NUMBER POINTER
#else
#define NUMBER .long
#endif

/* Expands `what` for each function's address. They are unevenly spaced, as real ones are. */
.macro each what
	.set n, 0
	.set offset, 0
	.rept FUNCTIONS
	\what offset
	.set offset, offset + 2 + 2 * (n * n * n % 11)
	.set n, n + 1
	.endr
.endm

.macro pointer offset
	POINTER _stext + \offset
.endm

.macro address offset
#if LINUX == 44
	pointer \offset
#elif LINUX == 70
	.long _stext + \offset - .
#else
	.long \offset
#endif
.endm

.macro addresses
	ARRAY
	address 0
	each address
	address 4096
#ifdef RUNNING
	.irp variable, VARIABLES
	address (\variable-_stext)
	.endr
#endif
#if LINUX == 61 || LINUX == 64
	ARRAY
	POINTER _stext
#endif
.endm

.macro name offset
	.byte 3, 't', 'a' + n / 26, 'a' + n % 26
.endm

	.text
	.globl _start
_start:
_stext:
#ifdef RUNNING
	/* The first instructions of RISC-V's vector and of arm64's. */
	.long 0x14021273
	.org 0x200
	.long 0xd10543ff, 0x8b2063ff
#else
	.space 0x38
	.ascii "ARM\x64"
#endif
	.org 4096
	each pointer
	.asciz "Linux version 6.1.0-seed (a@b) #1\n"
#ifdef RUNNING
	.globl modules, bpf_kallsyms
	.balign 8
__start_notes:
	.long 4, 16, 3
	.ascii "GNU\0a kernel's build"
__stop_notes:
__start_BTF:
	.incbin "btf"
__stop_BTF:
	.balign 8
modules:
	.quad module + 8, module + 8
bpf_kallsyms:
	.quad program + 48, program + 48
__start_orc_unwind_ip:
	.long _stext - .
__stop_orc_unwind_ip:
__start_orc_unwind:
	.short 8, 0, 5
__stop_orc_unwind:
#endif
#if LINUX < 64
	addresses
#endif
	ARRAY
	NUMBER COUNT
	ARRAY
	.ascii "\7T_stext"
	each name
	.ascii "\7T_etext"
#ifdef RUNNING
	.irp variable, VARIABLES
	.byte 2f - 1f
1:	.ascii "D\variable"
2:
	.endr
#endif
	ARRAY
	NUMBER 0, 8 + 255 * 4
	ARRAY
	/* Each token is its own character, or `x` where that cannot be printed. */
	.set n, 0
	.rept 256
	.if n > 32 && n < 127
	.byte n, 0
	.else
	.byte 'x', 0
	.endif
	.set n, n + 1
	.endr
	ARRAY
	.set n, 0
	.rept 256
	.short 2 * n
	.set n, n + 1
	.endr
#if LINUX >= 64
	addresses
#endif
