//! When to take the next sample, and how long they have taken.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// In a shorter run, one hiccup of the host would decide the rate.
const ENOUGH_GAPS: u64 = 100;
/// Sampling has fallen behind if it reaches less than this part of its rate.
const NEAR_ENOUGH: f64 = 0.8;

pub struct Pace {
    period: Duration,
    start: Instant,
    pub due: Instant,
    gaps: u64,
    /// What has been added to the gaps, and will not be made up.
    delay: Duration,
    random: fastrand::Rng,
    /// How many pauses there were of each length in microseconds.
    pauses: BTreeMap<u128, u64>,
}

impl Pace {
    pub fn new(period: Duration, start: Instant) -> Self {
        let (random, pauses) = (fastrand::Rng::new(), BTreeMap::new());
        let mut pace =
            Self { period, start, due: start, gaps: 0, delay: Duration::ZERO, random, pauses };
        pace.advance(start);
        pace
    }

    /// Each gap is from half a period to one and a half, so that samples cannot keep step with a
    /// timer in the guest. Time that was lost is made up, but never by starving the guest.
    pub fn advance(&mut self, now: Instant) {
        let gap = self.period.mul_f64(0.5 + self.random.f64());
        let planned = self.due + gap;
        self.due = planned.max(now + gap / 4);
        self.gaps += 1;
        self.delay += self.due - planned;
    }

    /// The samples a second, if those were clearly fewer than asked for.
    pub fn short_rate(&self) -> Option<f64> {
        let all = self.due - self.start;
        let is_short = self.gaps >= ENOUGH_GAPS && all - self.delay < all.mul_f64(NEAR_ENOUGH);
        is_short.then(|| self.gaps as f64 / all.as_secs_f64())
    }

    pub fn paused_for(&mut self, pause: Duration) {
        *self.pauses.entry(pause.as_micros()).or_default() += 1;
    }

    pub fn median_pause(&self) -> Option<Duration> {
        let (all, mut seen) = (self.pauses.values().sum::<u64>(), 0);
        let (&micros, _) = self.pauses.iter().find(|&(_, count)| {
            seen += count;
            2 * seen >= all
        })?;
        Some(Duration::from_micros(micros as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Duration = Duration::from_millis(10);

    #[test]
    fn samples_keep_the_rate_and_fall_on_every_phase_of_a_timer_of_that_rate() {
        let start = Instant::now();
        let mut pace = Pace { random: fastrand::Rng::with_seed(1), ..Pace::new(PERIOD, start) };
        let mut phases = [0; 10];
        for _ in 0..10_000 {
            phases[(pace.due - start).as_millis() as usize % 10] += 1;
            pace.advance(pace.due + Duration::from_millis(1));
        }
        assert!((99.0..101.0).contains(&(pace.due - start).as_secs_f64()));
        assert!(phases.iter().all(|count| (850..1150).contains(count)), "{phases:?}");
    }

    #[test]
    fn the_rate_is_short_when_pauses_outlast_the_period() {
        let rate_with = |pause, samples| {
            let mut pace = Pace::new(PERIOD, Instant::now());
            (0..samples).for_each(|_| pace.advance(pace.due + Duration::from_millis(pause)));
            pace.short_rate()
        };
        assert_eq!(rate_with(4, 1000), None);
        assert_eq!(rate_with(40, 5), None);
        // Each pause is followed by a quarter of a period: one sample in 42.5 ms.
        assert!((23.0..24.0).contains(&rate_with(40, 1000).unwrap()));
    }

    #[test]
    fn one_long_pause_leaves_the_median_alone() {
        let mut pace = Pace::new(PERIOD, Instant::now());
        [90_000, 100, 120].into_iter().for_each(|it| pace.paused_for(Duration::from_micros(it)));
        assert_eq!(pace.median_pause(), Some(Duration::from_micros(120)));
    }
}
