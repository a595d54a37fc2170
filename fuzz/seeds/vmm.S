/* A VMM's memory: a vCPU's run page, and then the page tables, GDT, stack and code that it names. */
	.org 352
	.quad 0x5800 /* RSP */
	.org 432
	.quad 0x5110 /* RIP */
	.org 456
	.quad 0x010b0010ffffffff, 0x0101010000 /* CS */
	.org 640
	.quad 0x5000, 127 /* GDT */
	.org 672
	.quad 0x80000001, 0, 0x1000, 0x20, 0, 0x500 /* CR0 to EFER */

	.irp table, 0x1000, 0x2000, 0x3000
	.org \table
	.quad \table + 0x1063
	.endr
	.org 0x4000 + 5 * 8
	.quad 0x5063
	.org 0x5010
	.quad 0x00af9b000000ffff
	.org 0x5100
	.byte 0xe8, 8, 0, 0, 0
	.org 0x5800
	.quad 0x5105
	.org 0x6000
