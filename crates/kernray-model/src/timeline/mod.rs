//! Every sample by itself, in time order, without all of them in memory: an external merge sort.
//!
//! A reader's threads sort runs of samples, and pack them into blocks that may be spilled. A view
//! reads the merge of the blocks, each of which is unpacked only when its first sample is due.

mod batch;
mod block;
mod merge;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::ops::{Index, RangeInclusive};

pub use self::batch::Batch;
use self::block::Block;
use crate::{EventId, PayloadId, RuntimeAddress, Sample, Spill, Task, TaskId};

/// So many samples are packed together.
const BLOCK: usize = if cfg!(test) { 16 } else { 2048 };
/// So many are best sorted together. At worst, merging holds one block of each such run.
pub(crate) const RUN: usize = 16 * BLOCK;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimedSample {
    pub sample: Sample,
    /// The index of the sum that it is part of, which has the same event and stack. What a view
    /// derives from those, it can keep for each sum.
    pub sum: u32,
    pub payload: PayloadId,
    /// Orders the samples of equal times: tracepoints' hits, or those of a target with no clock.
    pub order: u32,
    /// Where its [`Batch`] has the addresses of its stray callers, or 0.
    pub strays: u32,
}

/// A sample's place in the timeline. Threads take chunks in any order, so ties in time must be
/// broken by what the samples hold.
type Rank = (u64, u32, i32, i32, EventId, RuntimeAddress, u64);

impl TimedSample {
    fn rank(&self, tasks: &impl Index<usize, Output = Task>) -> Rank {
        let Sample { time, task, event, address, period, .. } = self.sample;
        let Task { cpu, tid, .. } = tasks[task.index()];
        (time, self.order, cpu, tid, event, address, period)
    }
}

/// The sort is a stable one since that is quick on sorted stretches, which are the rule.
fn sort(samples: &mut [TimedSample], tasks: &impl Index<usize, Output = Task>) {
    #[cold]
    fn break_tie([a, b]: [&TimedSample; 2], tasks: &impl Index<usize, Output = Task>) -> Ordering {
        a.rank(tasks).cmp(&b.rank(tasks))
    }
    samples.sort_by(|a, b| {
        let times = (a.sample.time, b.sample.time);
        if times.0 == times.1 { break_tie([a, b], tasks) } else { times.0.cmp(&times.1) }
    });
}

/// [`Recording::read_timeline`](crate::Recording::read_timeline) reads it.
#[derive(Clone, Default)]
pub struct Timeline {
    /// Views may use it too.
    pub spill: Spill,
    is_unordered: bool,
    span: Option<RangeInclusive<u64>>,
    /// Each with the rank of its first sample.
    blocks: Vec<(Rank, Block)>,
    /// Packed ids cannot be changed, so blocks whose ids are out of date wait here.
    renumbered: Vec<(Renumbering, Vec<(Rank, Block)>)>,
}

/// The new id for each old one.
#[derive(Clone)]
pub(crate) struct Renumbering {
    /// [`DROPPED`] leaves out a sum's samples.
    pub sums: Vec<u32>,
    pub tasks: Vec<TaskId>,
    pub payloads: Vec<PayloadId>,
}

pub(crate) const DROPPED: u32 = u32::MAX;

impl Timeline {
    pub fn new(spill: Spill, is_unordered: bool) -> Self {
        Self { spill, is_unordered, ..Self::default() }
    }

    /// The times of the first and the last of all samples that were added, unless it is unordered.
    pub fn span(&self) -> Option<RangeInclusive<u64>> {
        self.span.clone()
    }

    /// Adds samples, which may be in any order.
    pub fn add_run(&mut self, run: &mut Batch, tasks: &impl Index<usize, Output = Task>) {
        if !self.is_unordered {
            sort(run, tasks);
            self.widen(run.first().zip(run.last()).map(|(a, b)| a.sample.time..=b.sample.time));
        }
        let pack =
            |block: &[TimedSample]| (block[0].rank(tasks), Block::pack(block, run, &self.spill));
        self.blocks.extend(run.chunks(BLOCK).map(pack));
    }

    fn widen(&mut self, other: Option<RangeInclusive<u64>>) {
        let spans = self.span.take().into_iter().chain(other);
        self.span = spans.reduce(|a, b| *a.start().min(b.start())..=*a.end().max(b.end()));
    }

    pub(crate) fn renumber(&mut self, new: Renumbering) {
        for (Renumbering { sums, tasks, payloads }, _) in &mut self.renumbered {
            sums.iter_mut().for_each(|it| *it = *new.sums.get(*it as usize).unwrap_or(&DROPPED));
            tasks.iter_mut().for_each(|it| *it = new.tasks[it.index()]);
            payloads.iter_mut().for_each(|it| *it = new.payloads[it.index()]);
        }
        if !self.blocks.is_empty() {
            self.renumbered.push((new, std::mem::take(&mut self.blocks)));
        }
    }

    /// Takes in another's samples, whose ids must already be this one's.
    pub(crate) fn append(&mut self, other: Self) {
        self.widen(other.span);
        self.blocks.extend(other.blocks);
        self.renumbered.extend(other.renumbered);
    }
}
