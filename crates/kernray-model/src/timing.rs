//! What a target measured itself: timed regions, and counts of calls.

use crate::words::{duration, grouped};
use crate::{FrameId, RegionId, Task};

/// A stretch of code that is timed each time it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Region {
    pub name: String,
    /// What a span's length counts.
    pub unit: &'static str,
    /// Units in a second, if that is known.
    pub hz: Option<u64>,
    /// The length that an empty region shows. It has been taken out of each span.
    pub overhead: u64,
    /// If it is a function of which an emulator measured every call. Its lengths then have no error.
    pub exact: Option<Census>,
}

/// What the spans of a function's calls do not tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// The calls that never returned, and so have no span.
    pub unfinished: u64,
    /// How many of the others were interrupted or switched out, and for how long in all. That is no
    /// part of their lengths.
    pub interrupted: u64,
    pub left_out: u64,
}

impl Region {
    pub fn nanoseconds(&self, length: f64) -> Option<f64> {
        self.hz.map(|hz| length * 1e9 / hz as f64)
    }

    /// As a time if the rate is known, and else in its own unit.
    pub fn spell(&self, length: f64) -> String {
        let in_own_unit = || format!("{} {}", grouped(length.round() as u64), self.unit);
        self.nanoseconds(length).map_or_else(in_own_unit, duration)
    }
}

/// One pass through a [`Region`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub region: RegionId,
    /// When it began, in nanoseconds on the samples' clock; 0 if there is no clock.
    pub time: u64,
    /// In the region's unit, without the cost of timing it and the spans inside it.
    pub length: u64,
    /// How many spans it lies inside.
    pub depth: u32,
    pub task: Task,
}

/// Spans of one length that were too many to keep one by one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SummedSpans {
    pub region: RegionId,
    pub length: u64,
    pub count: u64,
    pub task: Task,
}

/// The stretches with interrupts off that began at one instruction and ended at another. Their
/// lengths are in instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InterruptsOff {
    pub began: FrameId,
    pub ended: FrameId,
    pub count: u64,
    pub total: u64,
    pub longest: u64,
}

/// How often one call site called one function, on all CPUs together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Calls {
    /// Somewhere in the function. The last of its inline chain is the one that was called.
    pub function: FrameId,
    pub caller: Option<FrameId>,
    pub count: u64,
}
