//! Keeps every sample in a timeline, with the index of the sum that it went to.

use super::IdRemap;
use super::sums::Sums;
use crate::timeline::{RUN, Renumbering};
use crate::{Batch, Detail, Interner, PackedFrame, Sample, Task, TaskId, TimedSample, Timeline};

pub struct SampleList {
    /// The samples that are not in the timeline yet.
    run: Batch,
    timeline: Timeline,
    /// The addresses of the next samples' stray callers.
    pub strays: Vec<u64>,
}

impl SampleList {
    pub fn new(detail: &Detail) -> Self {
        Self {
            run: Batch::default(),
            strays: Vec::new(),
            timeline: Timeline::new(detail.spill.clone(), detail.unordered),
        }
    }

    /// `task` is that of its sum.
    #[inline(always)]
    pub fn add(
        &mut self,
        sums: &mut Sums,
        timed: TimedSample,
        leaf: PackedFrame,
        task: TaskId,
        all: &Interner<Task>,
    ) {
        let is_due = sums.push(Sample { task, ..timed.sample }, leaf);
        self.run.push(timed, self.strays.iter().copied());
        if self.run.len() == RUN {
            self.end_run(sums, all);
        } else if is_due {
            self.sum_pending(sums);
        }
    }

    fn sum_pending(&mut self, sums: &mut Sums) {
        let mut at = self.run.len() - sums.pending();
        sums.flush(|index| {
            self.run[at].sum = index;
            at += 1;
        });
    }

    /// This must come before the list is absorbed or finished.
    pub fn end_run(&mut self, sums: &mut Sums, tasks: &Interner<Task>) {
        self.sum_pending(sums);
        self.timeline.add_run(&mut self.run, &**tasks);
        self.run.clear();
    }

    /// Merges the other's sums too.
    pub fn absorb(&mut self, sums: &mut Sums, other: (Self, Sums), remap: IdRemap) {
        self.sum_pending(sums);
        let (Self { mut timeline, .. }, other_sums) = other;
        let mut indices = Vec::with_capacity(other_sums.len());
        sums.absorb(other_sums, &remap, |index| indices.push(index));
        indices.reverse();
        let IdRemap { tasks, payloads, .. } = remap;
        timeline.renumber(Renumbering { sums: indices, tasks, payloads });
        self.timeline.append(timeline);
    }

    pub fn finish(self) -> Timeline {
        self.timeline
    }
}
