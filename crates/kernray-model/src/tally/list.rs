//! Keeps every sample in a timeline, with the index of the sum that it went to.

use super::sums::Sums;
use super::{IdRemap, Numbering};
use crate::timeline::{RUN, Renumbering};
use crate::{Batch, Detail, Interner, PackedFrame, Sample, Task, TaskId, TimedSample, Timeline};

pub struct SampleList {
    sums: Sums,
    /// The samples that are not in the timeline yet.
    run: Batch,
    timeline: Timeline,
    /// The addresses of the next samples' stray callers.
    pub strays: Vec<u64>,
}

impl SampleList {
    pub fn new(detail: &Detail) -> Self {
        let (sums, run) = Default::default();
        Self {
            sums,
            run,
            strays: Vec::new(),
            timeline: Timeline::new(detail.spill.clone(), detail.unordered),
        }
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
        let is_due = self.sums.push(Sample { task, ..timed.sample }, leaf);
        self.run.push(timed, self.strays.iter().copied());
        if self.run.len() == RUN {
            self.end_run(all);
        } else if is_due {
            self.sum_pending();
        }
    }

    fn sum_pending(&mut self) {
        let mut at = self.run.len() - self.sums.pending();
        self.sums.flush(|index| {
            self.run[at].sum = index;
            at += 1;
        });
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
        self.sum_pending();
        let Self { sums, mut timeline, .. } = other;
        let mut indices = Vec::with_capacity(sums.len());
        self.sums.absorb(sums, &remap, |index| indices.push(index));
        indices.reverse();
        let IdRemap { tasks, payloads, .. } = remap;
        timeline.renumber(Renumbering { sums: indices, tasks, payloads });
        self.timeline.append(timeline);
    }

    pub fn finish(self, numbering: &mut Numbering) -> (Vec<Sample>, Timeline) {
        (self.sums.finish_in_place(numbering), self.timeline)
    }
}
