use std::ops::{Deref, DerefMut};

use super::TimedSample;

/// Some samples, with the addresses of their [stray callers](crate::Frame::is_stray).
#[derive(Default)]
pub struct Batch {
    pub(super) samples: Vec<TimedSample>,
    /// Each list follows its length.
    strays: Vec<u64>,
}

impl Batch {
    pub(super) fn with_capacity(samples: usize) -> Self {
        Self { samples: Vec::with_capacity(samples), strays: Vec::with_capacity(2 * samples) }
    }

    #[inline(always)]
    pub fn push(&mut self, timed: TimedSample, strays: impl ExactSizeIterator<Item = u64>) {
        let mut start = 0;
        if strays.len() > 0 {
            self.strays.push(strays.len() as u64);
            start = self.strays.len() as u32;
            strays.for_each(|address| self.strays.push(address));
        }
        self.samples.push(TimedSample { strays: start, ..timed });
    }

    /// Innermost first.
    #[inline]
    pub fn strays(&self, timed: &TimedSample) -> &[u64] {
        match timed.strays as usize {
            0 => &[],
            start => &self.strays[start..][..self.strays[start - 1] as usize],
        }
    }

    pub fn clear(&mut self) {
        self.samples.clear();
        self.strays.clear();
    }

    /// Moves the samples from this one on.
    pub(super) fn move_to(&mut self, other: &mut Self, start: usize) {
        self[start..].iter().for_each(|it| other.push(*it, self.strays(it).iter().copied()));
        self.samples.truncate(start);
    }
}

impl Deref for Batch {
    type Target = [TimedSample];

    #[inline]
    fn deref(&self) -> &[TimedSample] {
        &self.samples
    }
}

impl DerefMut for Batch {
    #[inline]
    fn deref_mut(&mut self) -> &mut [TimedSample] {
        &mut self.samples
    }
}
