use std::io;

use itertools::Itertools;
use kernray_model::query::Selection;
use kernray_model::{EventId, TimedSample};
use serde_json::{Value, json};

/// How finely the timeline can be selected, at most.
const MOST_SLOTS: u64 = 20_000;

/// The times of the first and the last wanted sample.
pub fn time_span(selection: &Selection, event: Option<EventId>) -> io::Result<Option<[u64; 2]>> {
    let mut span = None;
    selection.read_timeline(event, |&TimedSample { sample, .. }| {
        span.get_or_insert([sample.time; 2])[1] = sample.time;
        Ok(())
    })?;
    Ok(span)
}

/// Cuts time into slots of a round number of nanoseconds, which begin at round times.
#[derive(Clone, Copy)]
pub struct Clock {
    start: u64,
    step: u64,
    slots: u64,
}

impl Clock {
    pub fn spanning(times: impl Iterator<Item = u64>) -> Self {
        let (first, last) = times.minmax().into_option().unwrap_or_default();
        let slots = |step: u64| (last / step - first / step).saturating_add(1);
        let mut steps = (0..19).flat_map(|power| [1, 2, 5].map(|step| step * 10_u64.pow(power)));
        let step = steps.find(|&step| slots(step) <= MOST_SLOTS).unwrap_or(u64::MAX);
        Self { start: first / step * step, step, slots: slots(step) }
    }

    /// The same slots, for a recording that began at another time.
    pub fn starting_at(self, start: u64) -> Self {
        Self { start, ..self }
    }

    pub fn slot(self, time: u64) -> u64 {
        (time - self.start) / self.step
    }

    /// Cuts a stretch of time into a part of a slot, a run of whole slots, and another part.
    /// Each is its first slot, how many slots it fills, and its length.
    pub fn cut(self, start: u64, length: u64) -> impl Iterator<Item = (u64, u64, u64)> {
        let (slot, step) = (self.slot(start), self.step);
        let head = length.min(step - (start - self.start) % step);
        let (filled, tail) = ((length - head) / step, (length - head) % step);
        let pieces =
            [(slot, 0, head), (slot + 1, filled, filled * step), (slot + 1 + filled, 0, tail)];
        pieces.into_iter().filter(|&(.., length)| length > 0)
    }

    /// The start is text, since a time since 1970 does not fit a JavaScript number.
    pub fn outline(self) -> Value {
        json!({ "start": self.start.to_string(), "step": self.step, "slots": self.slots })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_time_has_a_slot() {
        for times in [[7, 7], [5, 3_000_000_004], [19_999, 40_000], [0, u64::MAX]] {
            let clock = Clock::spanning(times.into_iter());
            assert!(clock.slots <= MOST_SLOTS);
            assert_eq!(times.map(|time| clock.slot(time)), [0, clock.slots - 1]);
        }
        let clock = Clock::spanning([1_234_567, 3_000_000_000].into_iter());
        assert_eq!((clock.start, clock.step), (1_200_000, 200_000));
    }

    #[test]
    fn a_stretch_is_cut_at_the_edges_of_slots() {
        let clock = Clock { start: 100, step: 10, slots: 9 };
        let cut = |start, length| clock.cut(start, length).collect_vec();
        assert_eq!(cut(112, 3), [(1, 0, 3)]);
        assert_eq!(cut(117, 35), [(1, 0, 3), (2, 3, 30), (5, 0, 2)]);
        assert_eq!(cut(110, 20), [(1, 0, 10), (2, 1, 10)]);
    }
}
