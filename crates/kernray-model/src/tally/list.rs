//! Keeps every sample in a timeline, with the index of the sum that it went to.

use rayon::prelude::*;

use super::batched_map::{BATCH, BatchedMap};
use super::sums::Key;
use super::{IdRemap, Numbering};
use crate::query::Weight;
use crate::timeline::{RUN, Renumbering};
use crate::{Detail, Interner, PackedFrame, Sample, Stack, Task, TaskId, TimedSample, Timeline};

pub struct SampleList {
    sums: BatchedMap<Key, Weight>,
    /// The samples that are not in the timeline yet.
    run: Vec<TimedSample>,
    /// The keys of the last of those, which have no sum yet.
    pending: Vec<Key>,
    timeline: Timeline,
}

impl SampleList {
    pub fn new(detail: &Detail) -> Self {
        let (sums, run, pending) = Default::default();
        Self { sums, run, pending, timeline: Timeline::new(detail.spill.clone(), detail.unordered) }
    }

    /// `task` is that of its sum.
    #[inline(always)]
    pub fn add(
        &mut self,
        timed: TimedSample,
        leaf: PackedFrame,
        task: TaskId,
        all: &Interner<Task>,
    ) {
        let Sample { event, stack: Stack { callers, .. }, .. } = timed.sample;
        self.pending.push(Key { leaf, callers, task, event });
        self.run.push(timed);
        if self.run.len() == RUN {
            self.end_run(all);
        } else if self.pending.len() == BATCH {
            self.sum_pending();
        }
    }

    fn sum_pending(&mut self) {
        let start = self.run.len() - self.pending.len();
        let samples = &mut self.run[start..];
        let add = |at: usize, index, sum: &mut Weight| {
            samples[at].sum = index;
            *sum += Weight::of(&samples[at].sample);
        };
        self.sums.find_all(&self.pending, |key| key, add);
        self.pending.clear();
    }

    /// This must come before the list is absorbed or finished.
    pub fn end_run(&mut self, tasks: &Interner<Task>) {
        self.sum_pending();
        self.timeline.add_run(&mut self.run, &**tasks);
        self.run.clear();
    }

    /// The number of sums.
    pub fn len(&self) -> usize {
        self.sums.len()
    }

    pub fn absorb(&mut self, other: Self, remap: IdRemap) {
        let Self { sums, mut timeline, .. } = other;
        let IdRemap { tasks, callers, payloads } = remap;
        let mut indices = Vec::with_capacity(sums.len());
        for batch in sums.into_entries().chunks_mut(BATCH) {
            for (key, _) in &mut *batch {
                (key.task, key.callers) = (tasks[key.task.index()], callers[key.callers.index()]);
            }
            let add = |at: usize, index, sum: &mut Weight| {
                indices.push(index);
                *sum += batch[at].1;
            };
            self.sums.find_all(batch, |it| &it.0, add);
        }
        timeline.renumber(Renumbering { sums: indices, tasks, payloads });
        self.timeline.append(timeline);
    }

    pub fn finish(self, numbering: &mut Numbering) -> (Vec<Sample>, Timeline) {
        let sums = self.sums.into_entries();
        let mut leaves: Vec<_> = sums.iter().map(|(key, _)| key.leaf).zip(0u32..).collect();
        let sample = |(Key { callers, task, event, .. }, Weight { period, samples: count })| {
            let stack = Stack { callers, ..Stack::default() };
            Sample { event, task, stack, count, period, ..Sample::default() }
        };
        let mut sums: Vec<_> = sums.into_iter().map(sample).collect();
        leaves.par_sort_unstable_by_key(|&(leaf, _)| leaf);
        leaves.into_iter().for_each(|(leaf, at)| sums[at as usize].stack.leaf = numbering.id(leaf));
        (sums, self.timeline)
    }
}
