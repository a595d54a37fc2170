//! A Cortex-M3 on the MPS2 board. It calls `kernel_main` and `SysTick`.

use core::arch::global_asm;

use crate::write_register;

const UART: usize = 0x4000_4000;
const RESET_CONTROL: usize = 0xe000_ed0c;

// Threads run on the process stack, as under most real-time kernels.
global_asm!(
    r#"
    .section .boot, "ax"
    .word second_stack_top, _start
    .skip 13 * 4
    .word SysTick

    .globl _start
    .thumb_func
_start:
    ldr r0, =stack_top
    msr psp, r0
    movs r0, #2
    msr control, r0
    isb
    ldr r0, ={uart}
    movs r1, #16
    str r1, [r0, #16]
    movs r1, #1
    str r1, [r0, #8]
    movs r7, #0
    bl kernel_main
    .ltorg
    .text
    "#,
    uart = const UART,
);

/// Takes a byte if the serial port has room, and returns how many it took.
pub fn try_write(bytes: &[u8]) -> usize {
    // SAFETY: these are the port's state and data.
    unsafe {
        let is_full = ((UART + 4) as *const u32).read_volatile() & 1 != 0;
        let Some(&byte) = bytes.first().filter(|_| !is_full) else { return 0 };
        write_register(UART, u32::from(byte));
    }
    1
}

pub fn put_byte(byte: u8) {
    while try_write(&[byte]) == 0 {}
}

/// Asks for a reset, on which QEMU exits if it has -no-reboot.
pub fn power_off() -> ! {
    loop {
        // SAFETY: this resets the chip.
        unsafe { write_register(RESET_CONTROL, 0x05fa_0004u32) }
    }
}
