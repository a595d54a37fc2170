/* One layout for every machine. The Makefile sets BASE. */
ENTRY(_start)

SECTIONS {
    . = BASE;
    .text : { KEEP(*(.boot)) *(.text*) }
    .rodata : { *(.rodata* .srodata*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    .ARM.extab : { *(.ARM.extab*) }
    .note : { *(.note.pvh) }

    /* An emulator is slow to write to a page that holds code. */
    . = ALIGN(4096);
    .data : { *(.data* .sdata*) }
    .bss : { *(.bss* .sbss*) }
    .stack (NOLOAD) : ALIGN(16) {
        . += 16K;
        second_stack_top = .;
        . += 16K;
        stack_top = .;
    }
}
