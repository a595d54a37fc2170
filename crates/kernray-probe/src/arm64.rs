//! A trigger for arm64: the performance monitors, PMUv3.

use core::arch::asm;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::sampling::{check_period, clamp_period};
use crate::{Event, Sampling, Unavailable};

macro_rules! read {
    ($register:literal) => {{
        let value: u64;
        asm!(concat!("mrs {}, ", $register), out(reg) value, options(nostack));
        value
    }};
}

macro_rules! write {
    ($register:literal, $value:expr) => {
        asm!(concat!("msr ", $register, ", {}"), "isb", in(reg) $value, options(nostack))
    };
}

/// In PMCR_EL0: counters run at all; they overflow at 64 bits instead of 32.
const ENABLE: u64 = 1;
const LONG_COUNTERS: u64 = 1 << 7;
/// In an event type: count at EL2 as well as at EL0 and EL1.
const ALSO_AT_EL2: u64 = 1 << 27;
/// The event counters, the cycle counter and the instruction counter.
const ALL_COUNTERS: u64 = (1 << 33) - 1;

/// A performance counter on every CPU that starts it. Make it a `static`.
///
/// Its interrupt is an ordinary one, usually PPI 7 (id 23), which the kernel enables in its GIC.
#[derive(Debug)]
pub struct Counter {
    event: Event,
    /// 0 if it only counts.
    period: u32,
    is_started: AtomicBool,
}

impl Counter {
    /// Interrupts after every `period` events, which must be below 2³¹. It uses counter 0.
    pub const fn sampling(event: Event, period: u32) -> Self {
        Self { period: clamp_period(period), ..Self::counting(event) }
    }

    /// Only counts, to be [read](Self::read) around a region. It uses counter 1.
    pub const fn counting(event: Event) -> Self {
        Self { event, period: 0, is_started: AtomicBool::new(false) }
    }

    /// Starts it on this CPU.
    ///
    /// If the PMU was off, all other counters are reset first. A sampling counter also turns off
    /// their interrupts in any case, since they share its line.
    ///
    /// # Safety
    /// This and all later calls are made at EL1 or EL2.
    pub unsafe fn start(&self) -> Result<Sampling, Unavailable> {
        check_period(self.event, self.period)?;
        // SAFETY: the caller's promise; the monitors are touched only once they are known to exist.
        unsafe {
            let has_monitors = !matches!(read!("id_aa64dfr0_el1") >> 8 & 0xf, 0 | 0xf);
            if !has_monitors || read!("pmcr_el0") >> 11 & 0x1f < 2 {
                return Err(Unavailable::NoCounters);
            }
            let common = u64::from(read!("pmceid0_el0") as u32) | read!("pmceid1_el0") << 32;
            let first_of =
                |codes: &[u64]| codes.iter().copied().find(|code| common >> code & 1 == 1);
            let code = match self.event {
                Event::Cycles => first_of(&[0x11]),
                Event::Instructions => first_of(&[0x08]),
                // The last level, or else the second or the first.
                Event::CacheMisses => first_of(&[0x37, 0x17, 0x03]),
                Event::BranchMisses => first_of(&[0x22, 0x10]),
                Event::Raw(code) => Some(code).filter(|&code| code <= 0xffff),
            };
            let code = code.ok_or(Unavailable::NoSuchEvent)?;
            let kind = code | if read!("CurrentEL") >> 2 == 2 { ALSO_AT_EL2 } else { 0 };

            // The enable, interrupt and overflow bits are UNKNOWN at reset. So they cannot tell of
            // another user, and a stray overflow would raise an interrupt that nobody clears.
            let was_off = read!("pmcr_el0") & ENABLE == 0;
            if was_off {
                write!("pmcntenclr_el0", ALL_COUNTERS);
            }
            if was_off || self.period != 0 {
                write!("pmintenclr_el1", ALL_COUNTERS);
                write!("pmovsclr_el0", ALL_COUNTERS);
            }
            self.is_started.store(true, Relaxed);
            self.stop();
            if self.period == 0 {
                write!("pmevtyper1_el0", kind);
            } else {
                write!("pmevtyper0_el0", kind);
                self.reload();
                write!("pmintenset_el1", self.bit());
            }
            write!("pmcntenset_el0", self.bit());
            write!("pmcr_el0", read!("pmcr_el0") & !LONG_COUNTERS | ENABLE);
        }
        Ok(Sampling::counter(self.event, self.period))
    }

    /// Call it in the interrupt. If this counter raised it, this starts the next period and says so.
    #[inline]
    pub fn acknowledge(&self) -> bool {
        // SAFETY: `start` found the monitors.
        unsafe {
            let is_sampling = self.period != 0 && self.is_started.load(Relaxed);
            let has_overflowed = is_sampling && read!("pmovsclr_el0") & self.bit() != 0;
            if has_overflowed {
                self.reload();
            }
            has_overflowed
        }
    }

    /// This CPU's count, of which at least the low 32 bits are valid.
    #[inline]
    pub fn read(&self) -> u64 {
        if !self.is_started.load(Relaxed) {
            return 0;
        }
        // SAFETY: `start` found the monitors.
        unsafe {
            asm!("isb", options(nostack));
            let count =
                if self.period == 0 { read!("pmevcntr1_el0") } else { read!("pmevcntr0_el0") };
            asm!("isb", options(nostack));
            count
        }
    }

    /// Stops it on this CPU.
    pub fn stop(&self) {
        if self.is_started.load(Relaxed) {
            // SAFETY: `start` found the monitors.
            unsafe {
                write!("pmcntenclr_el0", self.bit());
                write!("pmintenclr_el1", self.bit());
                write!("pmovsclr_el0", self.bit());
            }
        }
    }

    unsafe fn reload(&self) {
        // SAFETY: the callers have found the monitors.
        unsafe {
            write!("pmovsclr_el0", self.bit());
            write!("pmevcntr0_el0", u64::from(self.period.wrapping_neg()));
        }
    }

    fn bit(&self) -> u64 {
        if self.period == 0 { 2 } else { 1 }
    }
}
