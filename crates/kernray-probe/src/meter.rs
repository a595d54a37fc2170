//! The counters that timed regions are measured with.

use crate::wire;

/// A counter to read at both ends of a timed region.
#[derive(Clone, Copy, Debug)]
pub struct Meter {
    pub(crate) read: fn() -> u64,
    pub(crate) enable: fn(),
    pub(crate) unit: wire::Unit,
    /// 0 if there is no such counter.
    pub(crate) bits: u32,
}

/// What a [`Meter`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// Of a timer with a fixed rate.
    Ticks,
    /// Of the core's clock, whose rate may vary.
    Cycles,
    /// Completed instructions.
    Instructions,
    /// Anything else, such as cache misses.
    Events,
}

impl Meter {
    /// The processor's own counter, fenced so that no instruction moves into or out of a region.
    ///
    /// It is the time-stamp counter on x86, `CNTVCT_EL0` on arm64, and `cycle` on RISC-V (`time`
    /// under an operating system). A Cortex-M has `cortex_m::CYCLES` instead.
    pub const CYCLES: Self = Self { read: cycles, enable: || {}, unit: UNIT, bits: BITS };

    /// Any counter that rises, and wraps at 2 to the power of `bits`.
    pub const fn new(read: fn() -> u64, bits: u32, unit: Unit) -> Self {
        assert!(matches!(bits, 1..=64), "a meter has from 1 to 64 bits");
        let unit = match unit {
            Unit::Ticks => wire::Unit::Ticks,
            Unit::Cycles => wire::Unit::Cycles,
            Unit::Instructions => wire::Unit::Instructions,
            Unit::Events => wire::Unit::Events,
        };
        Self { read, enable: || {}, unit, bits }
    }

    /// The count now.
    #[inline(always)]
    pub fn read(&self) -> u64 {
        (self.read)()
    }
}

const IS_RISCV: bool = cfg!(any(target_arch = "riscv32", target_arch = "riscv64"));
const UNIT: wire::Unit =
    if IS_RISCV && cfg!(target_os = "none") { wire::Unit::Cycles } else { wire::Unit::Ticks };
const BITS: u32 = match () {
    () if cfg!(any(target_arch = "x86", target_arch = "x86_64", target_arch = "aarch64")) => 64,
    () if IS_RISCV => usize::BITS,
    () => 0,
};

/// No block here is `nomem`, which keeps the compiler from moving work across it.
#[inline(always)]
#[allow(unreachable_code, unused_imports)]
fn cycles() -> u64 {
    use core::arch::asm;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: this only reads the counter.
    unsafe {
        let count;
        asm!(
            "lfence", "rdtsc", "lfence", "shl rdx, 32", "or rdx, rax",
            out("rdx") count, out("rax") _, options(nostack),
        );
        return count;
    }
    #[cfg(target_arch = "x86")]
    // SAFETY: this only reads the counter.
    unsafe {
        let (low, high): (u32, u32);
        asm!("lfence", "rdtsc", "lfence", out("eax") low, out("edx") high, options(nostack));
        return u64::from(high) << 32 | u64::from(low);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: this only reads the counter.
    unsafe {
        let count;
        asm!("isb", "mrs {}, cntvct_el0", "isb", out(reg) count, options(nostack));
        return count;
    }
    #[cfg(any(target_arch = "riscv32", target_arch = "riscv64"))]
    // SAFETY: this only reads the counter.
    unsafe {
        let count: usize;
        #[cfg(target_os = "none")]
        asm!("fence", "rdcycle {}", "fence", out(reg) count, options(nostack));
        #[cfg(not(target_os = "none"))]
        asm!("fence", "rdtime {}", "fence", out(reg) count, options(nostack));
        return count as u64;
    }
    0
}
