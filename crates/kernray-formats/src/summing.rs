//! Shares out the reading of samples among threads, each of which sums its own.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::{io, mem};

use kernray_model::{Detail, Tally};
use rayon::prelude::*;

/// What one thread, or all of them, read.
pub struct Summed<F> {
    pub tally: Tally,
    pub records: u64,
    pub earliest: u64,
    pub latest: u64,
    pub faults: F,
}

/// A format's counts of what was wrong with its samples.
pub trait Faults: Default + Send {
    fn absorb(&mut self, other: Self);
}

impl<F: Faults> Summed<F> {
    pub fn new(detail: &Detail) -> Self {
        let (tally, faults) = (Tally::new(detail), F::default());
        Self { tally, records: 0, earliest: u64::MAX, latest: 0, faults }
    }

    /// Each thread makes a reader, and gives it the next piece until none is left. The ids of a
    /// tally hold only within one piece.
    pub fn of<Piece: Sync, Reader: FnMut(&Piece, &mut Self) -> io::Result<()>>(
        pieces: &[Piece],
        detail: &Detail,
        is_serial: bool,
        reader: impl Fn() -> Reader + Sync,
    ) -> io::Result<Self> {
        let threads = if is_serial { 1 } else { rayon::current_num_threads().min(pieces.len()) };
        let (next, all) = (AtomicUsize::new(0), Mutex::new(Self::new(detail)));
        let merge = |own| all.lock().unwrap_or_else(PoisonError::into_inner).absorb(own);
        let work = || -> io::Result<()> {
            let (mut read, mut own) = (reader(), Self::new(detail));
            while let Some(piece) = pieces.get(next.fetch_add(1, Relaxed)) {
                read(piece, &mut own)?;
                if own.tally.is_full(threads) {
                    merge(mem::replace(&mut own, Self::new(detail)));
                }
            }
            merge(own);
            Ok(())
        };
        (0..threads).into_par_iter().try_for_each(|_| work())?;
        Ok(all.into_inner().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn absorb(&mut self, other: Self) {
        self.tally.absorb(other.tally);
        self.records += other.records;
        self.earliest = self.earliest.min(other.earliest);
        self.latest = self.latest.max(other.latest);
        self.faults.absorb(other.faults);
    }

    #[inline]
    pub fn add_time(&mut self, time: u64) {
        (self.earliest, self.latest) = (self.earliest.min(time), self.latest.max(time));
    }
}
