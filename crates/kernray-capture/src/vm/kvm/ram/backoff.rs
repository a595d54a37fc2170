//! Bounds the time that goes to searches, which a guest can provoke at every sample.

use std::time::{Duration, Instant};

/// So many searches may find something, or precede the first sample, with no wait after them.
const FREE_SEARCHES: u32 = 48;
/// After any other, the next waits this many times as long as it took, and an interval.
const SLOWDOWN: u32 = 20;
/// It doubles with each search in a row that finds nothing.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_millis(400);

pub struct Backoff {
    pub due: Instant,
    interval: Duration,
    free_left: u32,
}

impl Backoff {
    pub fn new(now: Instant) -> Self {
        Self { due: now, interval: SHORTEST_INTERVAL, free_left: FREE_SEARCHES }
    }

    pub fn count_search(&mut self, began: Instant, ended: Instant, is_useful: bool) {
        if is_useful {
            self.interval = SHORTEST_INTERVAL;
        }
        if is_useful && self.free_left > 0 {
            self.free_left -= 1;
            return;
        }
        self.due = ended + self.interval + SLOWDOWN * (ended - began);
        self.interval = LONGEST_INTERVAL.min(2 * self.interval);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn searches_take_a_twentieth_of_the_time_whatever_they_find() {
        let (start, took) = (Instant::now(), Duration::from_millis(50));
        for is_useful in [false, true] {
            let (mut backoff, mut now) = (Backoff::new(start), start);
            for _ in 0..1000 {
                let began = now.max(backoff.due);
                now = began + took;
                backoff.count_search(began, now, is_useful);
            }
            assert!(now - start > 20 * 1000 * took, "{is_useful}");
        }
    }

    #[test]
    fn a_place_gets_its_second_witness_at_once() {
        let start = Instant::now();
        let mut backoff = Backoff::new(start);
        backoff.count_search(start, start + Duration::from_secs(1), true);
        assert_eq!(backoff.due, start);
    }
}
