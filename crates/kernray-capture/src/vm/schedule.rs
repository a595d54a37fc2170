//! When to take the next sample, and for how long samples have paused the guest.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::vm::Pauses;

/// In a run with neither so many samples nor this length, one hiccup of the host decides the rate.
const MIN_SAMPLES: u64 = 100;
const MIN_DURATION: Duration = Duration::from_secs(1);
/// Sampling has fallen behind if it reaches less than this fraction of its rate.
const MIN_RATE_RATIO: f64 = 0.8;

pub struct Schedule {
    period: Duration,
    start: Instant,
    pub due: Instant,
    intervals: u64,
    /// The time lost by falling behind, which will not be made up.
    delay: Duration,
    skipped: Duration,
    random: fastrand::Rng,
    /// A histogram of the pauses, by microsecond.
    pauses: BTreeMap<u128, u64>,
}

impl Schedule {
    pub fn new(period: Duration, start: Instant) -> Self {
        let (random, pauses) = (fastrand::Rng::new(), BTreeMap::new());
        let mut schedule = Self {
            period,
            start,
            due: start,
            intervals: 0,
            delay: Duration::ZERO,
            skipped: Duration::ZERO,
            random,
            pauses,
        };
        schedule.advance(start);
        schedule
    }

    /// Intervals are jittered by half a period either way, to avoid lockstep with a timer in the
    /// guest. A late sample is made up for, but the guest always gets a quarter of an interval.
    pub fn advance(&mut self, now: Instant) {
        let interval = self.period.mul_f64(0.5 + self.random.f64());
        let planned = self.due + interval;
        self.due = planned.max(now + interval / 4);
        self.intervals += 1;
        self.delay += self.due - planned;
    }

    /// Leaves a pause that was for no sample out of the schedule, and out of the median.
    pub fn skip(&mut self, time: Duration) {
        self.skipped += time;
        self.start += time;
        self.due += time;
    }

    /// The samples a second, if those were clearly fewer than asked for.
    fn rate_if_behind(&self) -> Option<f64> {
        let all = self.due - self.start;
        let is_long_enough = self.intervals >= MIN_SAMPLES || all >= MIN_DURATION;
        let is_short = is_long_enough && all - self.delay < all.mul_f64(MIN_RATE_RATIO);
        is_short.then(|| self.intervals as f64 / all.as_secs_f64())
    }

    /// For a run that was to take so many samples a second, and fell behind.
    pub fn warning(&self, frequency: u32) -> Option<String> {
        let rate = self.rate_if_behind()?;
        Some(format!(
            "only {rate:.*} of {frequency} samples a second could be taken, so times are too short \
             and shares may be skewed; lower -F, or give the host less to do",
            usize::from(rate < 10.0),
        ))
    }

    pub fn paused_for(&mut self, pause: Duration) {
        *self.pauses.entry(pause.as_micros()).or_default() += 1;
    }

    pub fn pauses(&self, elapsed: Duration) -> Option<Pauses> {
        let (all, mut seen) = (self.pauses.values().sum::<u64>(), 0);
        let (&micros, _) = self.pauses.iter().find(|&(_, count)| {
            seen += count;
            2 * seen >= all
        })?;
        let total: u128 =
            self.pauses.iter().map(|(micros, &count)| micros * u128::from(count)).sum();
        let percent =
            100.0 * (total + self.skipped.as_micros()) as f64 / elapsed.as_micros() as f64;
        Some(Pauses { median: Duration::from_micros(micros as u64), percent })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Duration = Duration::from_millis(10);

    #[test]
    fn samples_keep_the_rate_and_fall_on_every_phase_of_a_timer_of_that_rate() {
        let start = Instant::now();
        let mut schedule =
            Schedule { random: fastrand::Rng::with_seed(1), ..Schedule::new(PERIOD, start) };
        let mut phases = [0; 10];
        for _ in 0..10_000 {
            phases[(schedule.due - start).as_millis() as usize % 10] += 1;
            schedule.advance(schedule.due + Duration::from_millis(1));
        }
        assert!((99.0..101.0).contains(&(schedule.due - start).as_secs_f64()));
        assert!(phases.iter().all(|count| (850..1150).contains(count)), "{phases:?}");
    }

    #[test]
    fn the_rate_is_short_when_pauses_outlast_the_period() {
        let rate_with = |pause, samples| {
            let mut schedule = Schedule::new(PERIOD, Instant::now());
            (0..samples)
                .for_each(|_| schedule.advance(schedule.due + Duration::from_millis(pause)));
            schedule.rate_if_behind()
        };
        assert_eq!(rate_with(4, 1000), None);
        assert_eq!(rate_with(40, 5), None);
        // Few samples, but each so slow that no hiccup explains it.
        assert!((3.0..4.0).contains(&rate_with(300, 10).unwrap()));
        // Each pause is followed by a quarter of a period: one sample in 42.5 ms.
        assert!((23.0..24.0).contains(&rate_with(40, 1000).unwrap()));
    }

    #[test]
    fn one_long_pause_leaves_the_median_alone() {
        let mut schedule = Schedule::new(PERIOD, Instant::now());
        [90_000, 100, 120]
            .into_iter()
            .for_each(|it| schedule.paused_for(Duration::from_micros(it)));
        let Pauses { median, percent } = schedule.pauses(Duration::from_micros(902_200)).unwrap();
        assert_eq!((median, percent), (Duration::from_micros(120), 10.0));
    }
}
