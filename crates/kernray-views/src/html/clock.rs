/// How finely the timeline can be selected, at most.
const MOST_SLOTS: u64 = 20_000;

/// Cuts time into slots of a round number of nanoseconds.
pub struct Clock {
    start: u64,
    pub step: u64,
    pub slots: u64,
}

impl Clock {
    pub fn spanning(times: impl Iterator<Item = u64> + Clone) -> Self {
        let (start, end) = (times.clone().min().unwrap_or(0), times.max().unwrap_or(0));
        let mut steps = (0..19).flat_map(|power| [1, 2, 5].map(|step| step * 10_u64.pow(power)));
        let step = steps.find(|step| (end - start) / step < MOST_SLOTS).unwrap_or(u64::MAX);
        Self { start, step, slots: (end - start) / step + 1 }
    }

    pub fn slot(&self, time: u64) -> u32 {
        ((time - self.start) / self.step) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_time_has_a_slot() {
        for times in [[7, 7], [5, 3_000_000_004], [0, u64::MAX]] {
            let clock = Clock::spanning(times.into_iter());
            assert!(clock.slots <= MOST_SLOTS);
            assert_eq!(times.map(|time| u64::from(clock.slot(time))), [0, clock.slots - 1]);
        }
        assert_eq!(Clock::spanning([0, 3_000_000_000].into_iter()).step, 200_000);
    }
}
