//! What makes samples happen, and so what each one stands for.

use core::fmt;

use crate::wire::{Method, Unit};

/// How samples are taken. A trigger's `start` gives one; the constants serve other interrupts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    pub(crate) method: Method,
    pub(crate) unit: Unit,
    pub(crate) weight: u32,
    pub(crate) maskable: bool,
    pub(crate) event: Option<&'static str>,
}

impl Sampling {
    /// Not at all: the probe only times regions or counts calls.
    pub const NONE: Self = Self {
        method: Method::Unknown,
        unit: Unit::Samples,
        weight: 0,
        maskable: false,
        event: None,
    };

    /// From whatever interrupts the kernel takes anyway.
    pub const INTERRUPTS: Self = Self { method: Method::Interrupts, maskable: true, ..Self::NONE };

    /// From a timer's interrupt, `hz` times a second on each CPU.
    pub const fn timer(hz: u32) -> Self {
        let Some(weight) = 1_000_000_000u32.checked_div(hz) else { return Self::INTERRUPTS };
        Self { method: Method::Timer, unit: Unit::Nanoseconds, weight, ..Self::INTERRUPTS }
    }

    /// From a counter that interrupts after every `period` events.
    pub const fn counter(event: Event, period: u32) -> Self {
        let (unit, name) = match event {
            Event::Cycles => (Unit::Cycles, "cycles"),
            Event::Instructions => (Unit::Instructions, "instructions"),
            Event::CacheMisses => (Unit::Events, "cache-misses"),
            Event::BranchMisses => (Unit::Events, "branch-misses"),
            Event::Raw(_) => (Unit::Events, "raw"),
        };
        Self { method: Method::Counter, unit, weight: period, maskable: true, event: Some(name) }
    }

    /// The interrupt also arrives while the kernel has interrupts off.
    pub const fn non_maskable(mut self) -> Self {
        if matches!(self.method, Method::Timer) {
            self.method = Method::TimerNmi;
        }
        self.maskable = false;
        self
    }
}

/// What a performance counter counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The core's cycles, while it is not halted.
    Cycles,
    /// Instructions that were completed.
    Instructions,
    /// Misses in the last level of cache that the core can count.
    CacheMisses,
    /// Mispredicted branches.
    BranchMisses,
    /// An event by its number in the processor's manual, as in perf's `rNNN`.
    Raw(u64),
}

/// Why a counter did not start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unavailable {
    /// The machine has no counters that can do this, as is usual under an emulator.
    NoCounters,
    /// Its counters do not count this event.
    NoSuchEvent,
    /// The counter is already running, perhaps for the firmware.
    InUse,
    /// The period is below 2,000 cycles or instructions, or below 32 of any other event.
    PeriodTooShort,
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::NoCounters => "this machine has no usable performance counters",
            Self::NoSuchEvent => "this machine's performance counters do not count that event",
            Self::InUse => "the performance counter is already in use",
            Self::PeriodTooShort => "the period is so short that its interrupts would livelock",
        })
    }
}

impl core::error::Error for Unavailable {}

/// The handler itself takes hundreds of cycles, which count towards the next period.
pub(crate) const MIN_CYCLES: u32 = 2000;
/// Some Intel cores mishandle an overflow after fewer events.
const MIN_EVENTS: u32 = 32;

/// Refuses a period that would livelock. One of 0 only counts.
#[allow(dead_code, reason = "some processors have no counters here")]
pub(crate) fn check_period(event: Event, period: u32) -> Result<(), Unavailable> {
    let min = match event {
        Event::Cycles | Event::Instructions => MIN_CYCLES,
        _ => MIN_EVENTS,
    };
    if (1..min).contains(&period) { Err(Unavailable::PeriodTooShort) } else { Ok(()) }
}

/// A period that every counter can take: Intel's are loaded with 31 bits and a sign.
#[allow(dead_code, reason = "some processors have no counters here")]
pub(crate) const fn clamp_period(period: u32) -> u32 {
    match period {
        0 => 1,
        0x8000_0000.. => 0x7fff_ffff,
        _ => period,
    }
}
