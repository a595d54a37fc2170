//! What a target measured itself: timed regions, and counts of calls.

use crate::words::{duration, grouped};
use crate::{FrameId, RegionId, Task};

/// A stretch of code that is timed each time it runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub name: String,
    /// What a span's length counts.
    pub unit: &'static str,
    /// Units in a second, if that is known.
    pub hz: Option<u64>,
    /// The length that an empty region shows. It has been taken out of each span.
    pub overhead: u64,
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

/// How often one call site called one function, on all CPUs together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Calls {
    /// Somewhere in the function. The last of its inline chain is the one that was called.
    pub function: FrameId,
    pub caller: Option<FrameId>,
    pub count: u64,
}
