//! A trigger for RISC-V kernels in supervisor mode: the SBI's counters, with Sscofpmf to sample.

use core::arch::asm;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::sampling::{check_period, clamp_period};
use crate::{Event, Sampling, Unavailable};

const PMU_EXTENSION: usize = 0x50_4d55;
// Its functions, each with the flags that are used here.
const COUNT_COUNTERS: usize = 0;
const DESCRIBE: usize = 1;
const CONFIGURE: usize = 2;
const START: usize = 3;
const WITH_VALUE: usize = 1;
const STOP: usize = 4;
const AND_RELEASE: usize = 1;

const RAW_EVENT: usize = 2 << 16;
/// The three before it are fixed. KVM hands out 0 and 2 for cycles and instructions regardless.
const FIRST_PROGRAMMABLE: usize = 3;
const FIRST_CSR: usize = 0xc00;
/// In `sie` and `sip`.
const OVERFLOW_INTERRUPT: usize = 1 << 13;

/// A performance counter on every hart that starts it. Make it a `static`.
///
/// Its interrupt is an ordinary one, with cause 13.
#[derive(Debug)]
pub struct Counter {
    event: Event,
    /// 0 if it only counts.
    period: u32,
    /// One more than the SBI's number for it, which all harts share; 0 until one has started.
    index: AtomicUsize,
    /// The n of its `hpmcounterN`.
    number: AtomicUsize,
    /// Not so for a fixed counter that was running already, and must go on running.
    is_ours: AtomicBool,
}

impl Counter {
    /// Interrupts after every `period` events, which must be below 2³¹.
    pub const fn sampling(event: Event, period: u32) -> Self {
        Self { period: clamp_period(period), ..Self::counting(event) }
    }

    /// Only counts, to be [read](Self::read) around a region.
    pub const fn counting(event: Event) -> Self {
        let (index, number) = (AtomicUsize::new(0), AtomicUsize::new(0));
        Self { event, period: 0, index, number, is_ours: AtomicBool::new(false) }
    }

    /// Starts it on this hart, and for sampling enables its interrupt in `sie`.
    ///
    /// # Safety
    /// This and all later calls are made in supervisor mode, under firmware with the SBI.
    pub unsafe fn start(&self) -> Result<Sampling, Unavailable> {
        check_period(self.event, self.period)?;
        let (event, data) = match self.event {
            Event::Cycles => (1, 0),
            Event::Instructions => (2, 0),
            Event::CacheMisses => (4, 0),
            Event::BranchMisses => (6, 0),
            Event::Raw(code) => (RAW_EVENT, code),
        };
        // SAFETY: the caller's promise.
        unsafe {
            let counters = call(COUNT_COUNTERS, [0; 6]).ok_or(Unavailable::NoCounters)?;
            let programmable = ((1u64 << counters.min(32)) - 1) as usize >> FIRST_PROGRAMMABLE;
            let (first, choice) =
                self.index().map_or((FIRST_PROGRAMMABLE, programmable), |index| (index, 1));
            if choice == 0 || self.period != 0 && !can_interrupt() {
                return Err(Unavailable::NoCounters);
            }
            let arguments = [first, choice, 0, event, data as usize, high_half(data)];
            let index = call(CONFIGURE, arguments).ok_or(Unavailable::NoSuchEvent)?;
            let description =
                call(DESCRIBE, [index, 0, 0, 0, 0, 0]).ok_or(Unavailable::NoCounters)?;
            self.number.store((description & 0xfff).wrapping_sub(FIRST_CSR) % 32, Relaxed);
            self.index.store(index + 1, Release);
            if self.reload(index).is_some() {
                self.is_ours.store(true, Relaxed);
            } else if self.period != 0 || index >= FIRST_PROGRAMMABLE {
                return Err(Unavailable::InUse);
            }
            if self.period != 0 {
                asm!("csrs sie, {}", in(reg) OVERFLOW_INTERRUPT);
            }
        }
        Ok(Sampling::counter(self.event, self.period))
    }

    /// Call it in the interrupt. If this counter raised it, this starts the next period and says so.
    #[inline]
    pub fn acknowledge(&self) -> bool {
        let Some(index) = self.index().filter(|_| self.period != 0) else { return false };
        // SAFETY: `start` found the SBI and Sscofpmf, whose `scountovf` lists the overflows.
        unsafe {
            let (pending, overflowed): (usize, usize);
            asm!("csrrc {}, sip, {}", out(reg) pending, in(reg) OVERFLOW_INTERRUPT);
            asm!("csrr {}, 0xda0", out(reg) overflowed);
            // It reads as zero under a hypervisor that traps the counters, as KVM does.
            let is_hidden = overflowed == 0 && pending & OVERFLOW_INTERRUPT != 0;
            (is_hidden || overflowed >> self.number.load(Relaxed) & 1 == 1)
                && call(STOP, [index, 1, 0, 0, 0, 0]).and_then(|_| self.reload(index)).is_some()
        }
    }

    /// This hart's count, of which at least the low 32 bits are valid.
    #[inline]
    pub fn read(&self) -> u64 {
        if self.index().is_none() {
            return 0;
        }
        let count: usize;
        // SAFETY: a CSR's number is part of the instruction, so this jumps into a table of them,
        // 8 bytes to an entry. `number` is below 32, and the SBI has made that counter readable.
        unsafe {
            asm!(
                "fence",
                "lla {entry}, 2f",
                "add {entry}, {entry}, {offset}",
                "jr {entry}",
                ".option push",
                ".option norvc",
                "2:",
                ".set .Lcounter, 0xc00",
                ".rept 32",
                "csrr {entry}, .Lcounter",
                "j 3f",
                ".set .Lcounter, .Lcounter + 1",
                ".endr",
                ".option pop",
                "3: fence",
                offset = in(reg) self.number.load(Relaxed) * 8,
                entry = out(reg) count,
                options(nostack),
            );
        }
        count as u64
    }

    /// Stops it on this hart.
    pub fn stop(&self) {
        if let Some(index) = self.index().filter(|_| self.is_ours.load(Relaxed)) {
            // SAFETY: `start` found the SBI.
            unsafe {
                call(STOP, [index, 1, AND_RELEASE, 0, 0, 0]);
                if self.period != 0 {
                    asm!("csrc sie, {0}", "csrc sip, {0}", in(reg) OVERFLOW_INTERRUPT);
                }
            }
        }
    }

    fn index(&self) -> Option<usize> {
        self.index.load(Acquire).checked_sub(1)
    }

    unsafe fn reload(&self, index: usize) -> Option<usize> {
        let count = u64::from(self.period).wrapping_neg();
        // SAFETY: the callers have found the SBI.
        unsafe { call(START, [index, 1, WITH_VALUE, count as usize, high_half(count), 0]) }
    }
}

/// Without Sscofpmf, the bit in `sie` stays zero. This leaves that register as it was.
unsafe fn can_interrupt() -> bool {
    let enabled: usize;
    // SAFETY: the caller is in supervisor mode. Interrupts are off meanwhile, since an overflow
    // from before may be pending, which `acknowledge` would not yet clear.
    unsafe {
        asm!(
            "csrrci {status}, sstatus, 2",
            "csrrs {enabled}, sie, {bit}",
            "csrrw {enabled}, sie, {enabled}",
            "csrw sstatus, {status}",
            status = out(reg) _,
            enabled = out(reg) enabled,
            bit = in(reg) OVERFLOW_INTERRUPT,
        );
    }
    enabled & OVERFLOW_INTERRUPT != 0
}

/// What a 32-bit machine passes in a second register.
fn high_half(value: u64) -> usize {
    value.checked_shr(usize::BITS).unwrap_or(0) as usize
}

unsafe fn call(function: usize, arguments: [usize; 6]) -> Option<usize> {
    let [a0, a1, a2, a3, a4, a5] = arguments;
    let (error, value): (usize, usize);
    // SAFETY: the caller runs under the SBI, which changes only these two registers.
    unsafe {
        asm!(
            "ecall",
            inout("a0") a0 => error, inout("a1") a1 => value,
            in("a2") a2, in("a3") a3, in("a4") a4, in("a5") a5,
            in("a6") function, in("a7") PMU_EXTENSION,
            options(nostack),
        );
    }
    (error == 0).then_some(value)
}
