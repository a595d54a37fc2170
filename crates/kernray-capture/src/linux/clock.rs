//! The clock that samples are stamped with.

use std::str::FromStr;

use rustix::time::DynamicClockId::{self, Boottime, Known, Tai};
use rustix::time::{ClockId, clock_gettime_dynamic};

#[derive(Clone, Copy, Debug)]
pub struct Clock(i32, DynamicClockId<'static>);

/// With perf's names for each.
const CLOCKS: [(Clock, &str); 5] = [
    (Clock(libc::CLOCK_MONOTONIC, Known(ClockId::Monotonic)), "mono monotonic"),
    (Clock(libc::CLOCK_MONOTONIC_RAW, Known(ClockId::MonotonicRaw)), "raw monotonic_raw"),
    (Clock(libc::CLOCK_REALTIME, Known(ClockId::Realtime)), "real realtime"),
    (Clock(libc::CLOCK_BOOTTIME, Boottime), "boot boottime"),
    (Clock(libc::CLOCK_TAI, Tai), "tai"),
];

impl Default for Clock {
    fn default() -> Self {
        CLOCKS[0].0
    }
}

impl FromStr for Clock {
    type Err = &'static str;

    /// Also its number, or its name in C.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.to_lowercase();
        let name = text.trim_start_matches("clock_");
        let is_meant = |(clock, names): &(Self, &str)| {
            names.split(' ').any(|own| own == name) || name.parse() == Ok(clock.id())
        };
        let clock = CLOCKS.into_iter().find(is_meant);
        clock.map(|(clock, _)| clock).ok_or("expected mono, raw, real, boot or tai")
    }
}

impl Clock {
    pub(super) fn id(self) -> i32 {
        self.0
    }

    /// In nanoseconds. Every kernel that we can sample has each of the clocks.
    pub(super) fn now(self) -> u64 {
        let time = clock_gettime_dynamic(self.1).unwrap_or_default();
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    }
}
