//! Keeps one sum for all samples that are alike.

use std::hash::{Hash, Hasher};

use rayon::prelude::*;

use super::batched_map::{BATCH, BatchedMap};
use super::{IdRemap, Numbering, drain_all};
use crate::query::Weight;
use crate::{CallersId, EventId, PackedFrame, Sample, Stack, TaskId};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Key {
    pub leaf: PackedFrame,
    pub callers: CallersId,
    pub task: TaskId,
    pub event: EventId,
}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let whose = self.task.0 ^ self.event.0.rotate_right(8);
        state.write_u64(u64::from(self.callers.0) << 32 | u64::from(whose));
        self.leaf.hash(state);
    }
}

#[derive(Default)]
pub struct Sums {
    pending: Vec<(Key, Weight)>,
    table: BatchedMap<Key, Weight>,
}

impl Sums {
    #[inline(always)]
    pub fn add(&mut self, sample: Sample, leaf: PackedFrame) {
        let Sample { event, task, stack: Stack { callers, .. }, .. } = sample;
        self.push(Key { leaf, callers, task, event }, Weight::of(&sample));
    }

    #[inline(always)]
    fn push(&mut self, key: Key, weight: Weight) {
        self.pending.push((key, weight));
        if self.pending.len() == BATCH {
            self.flush();
        }
    }

    fn flush(&mut self) {
        self.table.find_all(&self.pending, |it| &it.0, |at, _, sum| *sum += self.pending[at].1);
        self.pending.clear();
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    fn into_entries(mut self) -> Vec<(Key, Weight)> {
        self.flush();
        self.table.into_entries()
    }

    pub fn absorb(&mut self, other: Self, remap: &IdRemap) {
        drain_all(other.into_entries(), |(key, weight)| {
            let (task, callers) =
                (remap.tasks[key.task.index()], remap.callers[key.callers.index()]);
            self.push(Key { task, callers, ..key }, weight);
        });
    }

    /// In the order of their leaves.
    pub fn finish(self, numbering: &mut Numbering) -> Vec<Sample> {
        let mut sums = self.into_entries();
        sums.par_sort_unstable_by_key(|(key, _)| key.leaf);
        let sample = |(Key { leaf, callers, task, event }, Weight { period, samples: count })| {
            let stack = Stack { leaf: numbering.id(leaf), callers };
            Sample { event, task, stack, count, period, ..Sample::default() }
        };
        sums.into_iter().map(sample).collect()
    }
}
