/* One layout for every machine, each of which sets BASE. */
ENTRY(_start)

SECTIONS {
    . = BASE;
    .text : { KEEP(*(.boot)) *(.text*) }
    .rodata : { *(.rodata* .srodata*) }
    .note : { KEEP(*(.note.pvh)) }

    /* The probe's two sections: the build id follows its note's 16 bytes of heading. */
    .note.gnu.build-id : ALIGN(4) { build_id = . + 16; KEEP(*(.note.gnu.build-id)) }
    .kernray_symtab : { symtab_start = .; BYTE(0) . += 16K; symtab_end = .; }

    /* An emulator is slow to write to a page that holds code. */
    . = ALIGN(4096);
    .data : { *(.data* .sdata*) }
    .bss : { *(.bss* .sbss*) }
    .stack (NOLOAD) : ALIGN(16) {
        stack_bottom = .;
        . += 32K;
        second_stack_top = .;
        . += 32K;
        stack_top = .;
    }
    /DISCARD/ : { *(.ARM.exidx* .eh_frame*) }
}
