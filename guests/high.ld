/* A higher-half layout for x86-64: all code but the boot code runs in the last gigabyte. */
ENTRY(_start)
HIGH = 0xffffffffc0000000;

SECTIONS {
    . = BASE;
    .boot : { KEEP(*(.boot)) }
    .rodata : { *(.rodata*) }
    .note : { *(.note.pvh) }
    . = ALIGN(4096);
    .data : { *(.data*) }
    .bss : { *(.bss*) }
    .stack (NOLOAD) : ALIGN(16) {
        . += 16K;
        second_stack_top = .;
        . += 16K;
        stack_top = .;
    }
    . = ALIGN(4096) + HIGH;
    .text : AT(ADDR(.text) - HIGH) { *(.text*) }
}
