/* A Cortex-M3 on the MPS2 board. It calls kernel_main and SysTick_Handler. */
#include "machine.h"

#define UART 0x40004000
#define RESET_CONTROL 0xe000ed0c

extern char second_stack_top[];
void _start(void), SysTick_Handler(void);

__attribute__((section(".boot"))) void *const vectors[16] = {second_stack_top, _start, [15] = SysTick_Handler};

/* Threads run on the process stack, as under most real-time kernels. */
__attribute__((naked)) void _start(void)
{
    __asm__(".cfi_undefined lr\n"
            "ldr r0, =stack_top; msr psp, r0; movs r0, #2; msr control, r0; isb\n"
            "movs r7, #0; bl enable_uart; bl kernel_main");
}

void enable_uart(void)
{
    MMIO(UART + 0x10) = 16; /* The baud rate's divisor. */
    MMIO(UART + 8) = 1;
}

size_t try_write(void *unused, const uint8_t *bytes, size_t count)
{
    (void)unused;
    if (!count || MMIO(UART + 4) & 1)
        return 0;
    MMIO(UART) = *bytes;
    return 1;
}

/* Asks for a reset, on which QEMU exits if it has -no-reboot. */
void power_off(void)
{
    for (;;)
        MMIO(RESET_CONTROL) = 0x05fa0004;
}
