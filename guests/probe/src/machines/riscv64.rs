//! QEMU's `virt` board, in supervisor mode under OpenSBI. It calls `kernel_main` and `interrupt`.

use core::arch::{asm, global_asm};

use crate::write_register;

pub const UART: usize = 0x1000_0000;
pub const TIME_HZ: u64 = 10_000_000;
const FINISHER: usize = 0x10_0000;

/// What `interrupt` is given.
#[repr(C)]
pub struct Frame {
    pub sepc: usize,
    ra: usize,
    pub s0: usize,
}

global_asm!(
    r#"
    .section .boot, "ax"
    .globl _start
_start:
    la sp, stack_top
    la t0, interrupt_entry
    csrw stvec, t0
    csrsi sstatus, 2
    li s0, 0
    call kernel_main

    .balign 4
interrupt_entry:
    addi sp, sp, -256
    .irp n, 1, 5, 6, 7, 10, 11, 12, 13, 14, 15, 16, 17, 28, 29, 30, 31
    sd x\n, 8 * \n(sp)
    .endr
    csrr t0, sepc
    sd t0, 0(sp)
    sd s0, 16(sp)
    mv a0, sp
    call interrupt
    .irp n, 1, 5, 6, 7, 10, 11, 12, 13, 14, 15, 16, 17, 28, 29, 30, 31
    ld x\n, 8 * \n(sp)
    .endr
    addi sp, sp, 256
    sret
    .text
    "#
);

pub fn time() -> u64 {
    let time;
    // SAFETY: this only reads a register.
    unsafe { asm!("rdtime {}", out(reg) time) };
    time
}

#[inline(always)]
pub fn frame_pointer() -> usize {
    let pointer;
    // SAFETY: this only reads a register.
    unsafe { asm!("mv {}, s0", out(reg) pointer) };
    pointer
}

pub fn put_byte(byte: u8) {
    // SAFETY: this is the serial port.
    unsafe { write_register(UART, byte) }
}

pub fn power_off() -> ! {
    loop {
        // SAFETY: this is the board's power switch.
        unsafe { write_register(FINISHER, 0x5555u32) }
    }
}
