/* What the boot code in C gives a kernel, beyond guest.h. */
#pragma once
#include <stddef.h>

#include "guest.h"

/* From link.ld. */
extern const char build_id[], stack_bottom[], stack_top[];

/* From ../mixed.c. */
void work(void);

#ifdef __riscv
#define VIRT_UART 0x10000000
void interrupt(uintptr_t sepc, uintptr_t s0, uintptr_t ra);
#else
/* Takes a byte if the serial port has room, and returns how many it took. */
size_t try_write(void *unused, const uint8_t *bytes, size_t count);
#endif
