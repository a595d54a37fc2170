//! QEMU's `virt` board. It calls `kernel_main` and `interrupt`.

use core::arch::{asm, global_asm};

use crate::write_register;

pub const UART: usize = 0x0900_0000;
const GIC_DISTRIBUTOR: usize = 0x0800_0000;
const GIC_CPU: usize = 0x0801_0000;

/// What `interrupt` is given.
#[repr(C)]
pub struct Frame {
    pub x29: usize,
    pub elr: usize,
}

global_asm!(
    r#"
    .section .boot, "ax"
    .globl _start
_start:
    ldr x0, =stack_top
    mov sp, x0
    adr x0, vectors
    msr vbar_el1, x0
    mov x29, #0
    bl kernel_main

    .balign 2048
vectors:
    .skip 0x280
interrupt_entry:
    sub sp, sp, #176
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18
    str x\n, [sp, #24 + 8 * \n]
    .endr
    mrs x0, elr_el1
    stp x29, x0, [sp]
    str x30, [sp, #16]
    mov x0, sp
    bl {dispatch}
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18
    ldr x\n, [sp, #24 + 8 * \n]
    .endr
    ldr x30, [sp, #16]
    add sp, sp, #176
    eret
    .text
    "#,
    dispatch = sym dispatch,
);

extern "C" fn dispatch(frame: &Frame) {
    unsafe extern "C" {
        safe fn interrupt(frame: &Frame);
    }
    // SAFETY: these take an interrupt from the GIC and end it.
    unsafe {
        let id = ((GIC_CPU + 0xc) as *const u32).read_volatile();
        interrupt(frame);
        write_register(GIC_CPU + 0x10, id);
    }
}

pub fn enable_interrupt(id: u32) {
    // SAFETY: these enable the GIC and let every priority through; the vectors are in place.
    unsafe {
        write_register(GIC_DISTRIBUTOR, 1u32);
        write_register(GIC_DISTRIBUTOR + 0x100, 1u32 << id);
        write_register(GIC_CPU + 4, 0xffu32);
        write_register(GIC_CPU, 1u32);
        asm!("msr daifclr, #2");
    }
}

pub fn virtio_devices() -> impl Iterator<Item = usize> {
    (0x0a00_0000..).step_by(0x200).take(32)
}

pub fn timer_hz() -> u64 {
    let hz;
    // SAFETY: this only reads a register.
    unsafe { asm!("mrs {}, cntfrq_el0", out(reg) hz) };
    hz
}

pub fn put_byte(byte: u8) {
    // SAFETY: this is the serial port.
    unsafe { write_register(UART, u32::from(byte)) }
}

pub fn power_off() -> ! {
    // SAFETY: this is PSCI's SYSTEM_OFF.
    unsafe { asm!("hvc #0", in("x0") 0x8400_0008usize, options(noreturn)) }
}
