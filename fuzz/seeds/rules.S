/* x86-64 code whose frames only expressions describe, or with ORC, only that. */
	.text
	.globl _start
	.type _start, @function
_start:
	.cfi_startproc
	call realigned
	.cfi_endproc
	.size _start, . - _start

	.type realigned, @function
realigned:
	.cfi_startproc
	/* The CFA is (*rsp & 8) + rsp + 8, and rbp lies at rsp. */
	.cfi_escape 0x0f, 8, 0x77, 0, 0x06, 0x38, 0x1a, 0x77, 8, 0x22
	.cfi_escape 0x10, 6, 2, 0x77, 0
	call _start
	ret
	.cfi_endproc
	.size realigned, . - realigned

	/* What a signal handler returns to begins in its middle, where the fuzzer looks. */
	.type restorer, @function
restorer:
	.space 9, 0x90
	mov $15, %rax
	syscall
	.size restorer, . - restorer

#ifdef ORC
	.section .orc_unwind_ip, "a"
	.long _start - ., realigned - ., restorer - .
	.section .orc_unwind, "a"
	.short 8, 0, 0x205, 16, -16, 0x214, 0, 0, 0x305
#endif
