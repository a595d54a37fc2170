//! A PC with its first 4 GiB mapped. It calls `kernel_main`, `second_cpu_main` and `nmi`.

use core::arch::{asm, global_asm};

use crate::write_register;

pub const IO_APIC: usize = 0xfec0_0000;
pub const LOCAL_APIC: usize = 0xfee0_0000;
pub const HPET_HZ: u64 = 100_000_000;
const HPET: usize = 0xfed0_0000;

/// What `nmi` is given.
#[repr(C)]
pub struct Frame {
    saved: [usize; 9],
    pub rbp: usize,
    pub rip: usize,
    pub cs: usize,
    pub rflags: usize,
    pub rsp: usize,
}

global_asm!(
    include_str!("../../../machines/long_mode.s"),
    include_str!("x86_64.s"),
    options(att_syntax, raw)
);

/// Each CPU's GS leads to its number.
#[inline(always)]
pub fn cpu() -> usize {
    let number;
    // SAFETY: the boot code has set GS.
    unsafe { asm!("mov {}, gs:[0]", out(reg) number, options(nostack, readonly, pure)) };
    number
}

pub fn hpet() -> u64 {
    // SAFETY: this is the main counter, which the boot code has started.
    unsafe { ((HPET + 0xf0) as *const u64).read_volatile() }
}

/// Any further CPUs stay where the firmware parked them.
pub fn start_second_cpu() {
    const ASSERT: u32 = 0x4000;
    const INIT: u32 = 0x500;
    const START_AT_0X8000: u32 = 0x608;
    // SAFETY: these enable the local APIC and send its messages; the boot code is at 0x8000.
    unsafe {
        write_register(LOCAL_APIC + 0xf0, 0x1ffu32);
        write_register(LOCAL_APIC + 0x310, 1u32 << 24);
        write_register(LOCAL_APIC + 0x300, ASSERT | INIT);
        write_register(LOCAL_APIC + 0x300, ASSERT | START_AT_0X8000);
    }
}

#[inline(always)]
pub fn with_interrupts_off(work: impl FnOnce()) {
    // SAFETY: every interrupt that the PC could raise is masked or has a handler.
    unsafe { asm!("cli") };
    work();
    // SAFETY: as above.
    unsafe { asm!("sti") };
}

pub fn put_byte(byte: u8) {
    // SAFETY: this is the serial port.
    unsafe { asm!("out dx, al", in("dx") 0x3f8, in("al") byte) }
}

pub fn power_off() -> ! {
    loop {
        // SAFETY: this is ACPI's control port.
        unsafe { asm!("out dx, ax", "hlt", in("dx") 0x604, in("ax") 0x2000) }
    }
}
