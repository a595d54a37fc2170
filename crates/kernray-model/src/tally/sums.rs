//! Keeps one sum for all samples that are alike.

use std::hash::{BuildHasher, Hash, Hasher};

use rayon::prelude::*;
use rustc_hash::FxBuildHasher;

use super::batched_map::{BATCH, BatchedMap};
use super::{IdRemap, Numbering};
use crate::query::Weight;
use crate::{CallersId, EventId, Interner, PackedFrame, Sample, Stack, TaskId};

const RECENT_CONTEXTS: usize = 256;

/// The table outgrows the processor's cache, so a key is as small as it can be.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Key {
    /// The leaf's address or offset.
    number: u64,
    callers: CallersId,
    context: u32,
}

impl Hash for Key {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(u64::from(self.context) << 32 | u64::from(self.callers.0));
        state.write_u64(self.number);
    }
}

/// The rest of what tells samples apart. It has few values.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Context {
    leaf: u64,
    task: TaskId,
    event: EventId,
}

pub struct Sums {
    contexts: Interner<Context>,
    /// A direct-mapped cache of them.
    recent: Box<[(Context, u32); RECENT_CONTEXTS]>,
    pending: Vec<(Key, Weight)>,
    table: BatchedMap<Key, Weight>,
}

impl Default for Sums {
    fn default() -> Self {
        let (mut contexts, pending, table): (Interner<_>, _, _) = Default::default();
        let first = (Context::default(), contexts.intern(Context::default()) as u32);
        Self { contexts, recent: Box::new([first; RECENT_CONTEXTS]), pending, table }
    }
}

impl Sums {
    /// Returns whether it is time to [`Self::flush`].
    #[inline(always)]
    pub fn push(&mut self, sample: Sample, leaf: PackedFrame) -> bool {
        let Sample { event, task, stack: Stack { callers, .. }, .. } = sample;
        let context = Context { leaf: leaf.rest, task, event };
        let slot = FxBuildHasher.hash_one(context) as usize % RECENT_CONTEXTS;
        if self.recent[slot].0 != context {
            self.recall(slot, leaf.rest, task, event);
        }
        let key = Key { number: leaf.number, callers, context: self.recent[slot].1 };
        self.pending.push((key, Weight::of(&sample)));
        self.pending.len() >= BATCH
    }

    #[cold]
    fn recall(&mut self, slot: usize, leaf: u64, task: TaskId, event: EventId) {
        let context = Context { leaf, task, event };
        self.recent[slot] = (context, self.contexts.intern(context) as u32);
    }

    /// How many samples were pushed since the last flush.
    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    /// Sums them. `visit` gets the index of each one's sum.
    #[inline(never)]
    pub fn flush(&mut self, mut visit: impl FnMut(u32)) {
        self.table.find_all(&self.pending, |weight, index, sum| {
            *sum += weight;
            visit(index);
        });
        self.pending.clear();
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// `visit` gets the new index of each of the other's sums, the last one's first.
    pub fn absorb(&mut self, other: Self, remap: &IdRemap, mut visit: impl FnMut(u32)) {
        self.flush(drop);
        let (contexts, sums) = other.into_parts();
        let renumber = |context: &Context| {
            // The first is there even in a tally that has no task.
            let task = remap.tasks.get(context.task.index()).copied().unwrap_or_default();
            self.contexts.intern(Context { task, ..*context }) as u32
        };
        let contexts: Vec<_> = contexts.iter().map(renumber).collect();
        drain_backwards(sums, |(key, weight)| {
            let (callers, context) =
                (remap.callers[key.callers.index()], contexts[key.context as usize]);
            self.pending.push((Key { callers, context, ..key }, weight));
            if self.pending.len() == BATCH {
                self.flush(&mut visit);
            }
        });
        self.flush(visit);
    }

    /// In the order of their leaves.
    pub fn finish(self, numbering: &mut Numbering) -> Vec<Sample> {
        let (contexts, mut sums) = self.into_parts();
        sums.par_sort_unstable_by_key(|(key, _)| std::cmp::Reverse(key.leaf(&contexts)));
        let mut samples = Vec::with_capacity(sums.len());
        drain_backwards(sums, |(key, weight)| {
            let mut sample = key.sample(&contexts, weight);
            sample.stack.leaf = numbering.id(key.leaf(&contexts));
            samples.push(sample);
        });
        samples
    }

    /// In the order of their indices.
    pub fn finish_in_place(self, numbering: &mut Numbering) -> Vec<Sample> {
        let (contexts, sums) = self.into_parts();
        let mut leaves: Vec<_> = sums.iter().map(|it| it.0.leaf(&contexts)).zip(0_u32..).collect();
        leaves.par_sort_unstable_by_key(|&(leaf, _)| leaf);
        let mut samples: Vec<_> = sums.into_iter().map(|it| it.0.sample(&contexts, it.1)).collect();
        for (leaf, index) in leaves {
            samples[index as usize].stack.leaf = numbering.id(leaf);
        }
        samples
    }

    fn into_parts(mut self) -> (Vec<Context>, Vec<(Key, Weight)>) {
        self.flush(drop);
        (self.contexts.into_values(), self.table.into_entries())
    }
}

impl Key {
    #[inline(always)]
    fn leaf(&self, contexts: &[Context]) -> PackedFrame {
        PackedFrame { number: self.number, rest: contexts[self.context as usize].leaf }
    }

    /// Without its leaf.
    #[inline]
    fn sample(&self, contexts: &[Context], Weight { period, samples: count }: Weight) -> Sample {
        let Context { task, event, .. } = contexts[self.context as usize];
        let stack = Stack { callers: self.callers, ..Stack::default() };
        Sample { event, task, stack, count, period, ..Sample::default() }
    }
}

/// Frees the items' memory as it goes.
fn drain_backwards<T>(mut items: Vec<T>, mut take: impl FnMut(T)) {
    const PORTION: usize = 1 << 15;
    while !items.is_empty() {
        items.drain(items.len().saturating_sub(PORTION)..).rev().for_each(&mut take);
        items.shrink_to_fit();
    }
}
