//! A profile by function that is kept and printed inside the kernel.

use core::cmp::Reverse;
use core::fmt;
use core::sync::atomic::Ordering::Relaxed;

use crate::probe::{committed_body, tag};
use crate::sample::StoredSample;
use crate::wire::Counted;
use crate::{Function, Kernel, Probe, Symtab};

/// The samples in each of up to `FUNCTIONS` functions. [`Probe::tally`] fills it; print it with `{}`.
pub struct Profile<'a, const FUNCTIONS: usize = 256> {
    symtab: Symtab<'a>,
    /// A hash table by address.
    rows: [Row; FUNCTIONS],
    samples: u32,
    /// Samples whose own address is in no function, or in one for which there is no row.
    unknown: u32,
    unlisted: u32,
    dropped: usize,
}

#[derive(Clone, Copy)]
struct Row {
    start: usize,
    leaf: u32,
    /// 0 in a free row.
    total: u32,
    /// The last sample that was added to `total`, so that recursion counts once.
    latest: u32,
}

impl<'a, const FUNCTIONS: usize> Profile<'a, FUNCTIONS> {
    /// An empty profile.
    pub const fn new(symtab: Symtab<'a>) -> Self {
        let rows = [Row { start: 0, leaf: 0, total: 0, latest: 0 }; FUNCTIONS];
        Self { symtab, rows, samples: 0, unknown: 0, unlisted: 0, dropped: 0 }
    }

    fn add(&mut self, sample: &StoredSample) {
        let Some(samples) = self.samples.checked_add(1) else { return };
        self.samples = samples;
        match self.symtab.function_at(sample.address()).map(|function| self.count(function)) {
            Some(Some(row)) => row.leaf += 1,
            Some(None) => self.unlisted += 1,
            None => self.unknown += 1,
        }
        for address in sample.callers() {
            if let Some(function) = self.symtab.caller_at(address) {
                self.count(function);
            }
        }
    }

    fn count(&mut self, Function { start, .. }: Function) -> Option<&mut Row> {
        let (before, after) = self.rows.split_at_mut((start / 4).checked_rem(FUNCTIONS)?);
        let row =
            after.iter_mut().chain(before).find(|row| row.total == 0 || row.start == start)?;
        if row.latest != self.samples {
            *row = Row { start, leaf: row.leaf, total: row.total + 1, latest: self.samples };
        }
        Some(row)
    }

    fn line(&self, f: &mut fmt::Formatter, leaf: u32, total: u32, name: &str) -> fmt::Result {
        for count in [leaf, total] {
            let samples = u64::from(self.samples).max(1);
            let tenths = (u64::from(count) * 1000 + samples / 2) / samples;
            write!(f, "{:4}.{}%", tenths / 10, tenths % 10)?;
        }
        writeln!(f, "{leaf:9}  {name}")
    }
}

impl<const FUNCTIONS: usize> fmt::Display for Profile<'_, FUNCTIONS> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{} samples, {} dropped", self.samples, self.dropped)?;
        writeln!(f, "   Self  Total  Samples  Function")?;
        // Selection sort, which needs no memory: each line is the best that ranks after the last.
        let ranks = self.rows.iter().filter(|row| row.total > 0);
        let ranks = ranks.map(|row| (Reverse(row.leaf), Reverse(row.total), row.start));
        let mut last = None;
        while let Some(rank) = ranks.clone().filter(|&rank| Some(rank) > last).min() {
            let (Reverse(leaf), Reverse(total), start) = rank;
            self.line(f, leaf, total, self.symtab.function_at(start).map_or("", |it| it.name))?;
            last = Some(rank);
        }
        let rest = [(self.unknown, "[unknown]"), (self.unlisted, "[no room for more functions]")];
        let mut rest = rest.into_iter().filter(|&(count, _)| count > 0);
        rest.try_for_each(|(count, name)| self.line(f, count, count, name))
    }
}

impl<K: Kernel, const CPUS: usize, const WORDS: usize, const CALLS: usize>
    Probe<K, CPUS, WORDS, CALLS>
{
    /// Moves the samples into a profile: use it in place of [`drain`](Self::drain) where there is
    /// no host. Timed regions and announcements are thrown away.
    pub fn tally<const FUNCTIONS: usize>(&self, profile: &mut Profile<FUNCTIONS>) {
        if CPUS == 0 {
            return;
        }
        self.reader.try_lock(|_| {
            profile.dropped = 0;
            for cpu in &self.cpus {
                for (tag, body) in core::iter::from_fn(|| cpu.ring.front()).take(WORDS) {
                    if tag & tag::KIND == tag::SAMPLE
                        && let Some(sample) = StoredSample::new(tag, committed_body(body))
                    {
                        profile.add(&sample);
                    }
                    cpu.ring.pop();
                }
                let dropped = cpu.dropped[Counted::Samples as usize].load(Relaxed);
                profile.dropped = profile.dropped.saturating_add(dropped);
            }
        });
    }
}
