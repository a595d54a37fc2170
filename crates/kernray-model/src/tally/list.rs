//! Keeps every sample by itself.

use std::cmp::Ordering;

use rayon::prelude::*;

use super::batched_map::{BATCH, BatchedMap};
use super::{IdRemap, Numbering, drain_all};
use crate::{FrameId, PackedFrame, PayloadId, Sample, Task};

#[derive(Default)]
pub struct SampleList {
    /// Until the end, a sample's leaf is an index in `leaves`.
    samples: Vec<Sample>,
    /// The leaves of the last samples, which have no index yet.
    pending: Vec<PackedFrame>,
    leaves: BatchedMap<PackedFrame, ()>,
    /// If so, until the end a sample's count, which can only be 1, is a [`stand_in`]. Fields of their
    /// own would make every recording's samples larger.
    pub has_payloads: bool,
}

pub fn stand_in(order: u32, payload: PayloadId) -> u64 {
    u64::from(order) << 32 | u64::from(payload.0)
}

fn order_and_payload(sample: &Sample) -> (u32, PayloadId) {
    ((sample.count >> 32) as u32, PayloadId(sample.count as u32))
}

impl SampleList {
    #[inline(always)]
    pub fn add(&mut self, sample: Sample, leaf: PackedFrame) {
        self.samples.push(sample);
        self.pending.push(leaf);
        if self.pending.len() == BATCH {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let start = self.samples.len() - self.pending.len();
        let samples = &mut self.samples[start..];
        let number = |at: usize, index, _: &mut ()| samples[at].stack.leaf = FrameId(index);
        self.leaves.find_all(&self.pending, |leaf| leaf, number);
        self.pending.clear();
    }

    pub fn absorb(&mut self, mut other: Self, remap: &IdRemap) {
        self.flush();
        other.flush();
        self.has_payloads |= other.has_payloads;
        let mut leaves = Vec::new();
        for batch in other.leaves.into_entries().chunks(BATCH) {
            self.leaves.find_all(batch, |it| &it.0, |_, index, ()| leaves.push(FrameId(index)));
        }
        self.samples.reserve_exact(other.samples.len());
        drain_all(other.samples, |mut sample| {
            sample.task = remap.tasks[sample.task.index()];
            sample.stack.callers = remap.callers[sample.stack.callers.index()];
            sample.stack.leaf = leaves[sample.stack.leaf.index()];
            if other.has_payloads {
                let (order, payload) = order_and_payload(&sample);
                sample.count = stand_in(order, remap.payloads[payload.index()]);
            }
            self.samples.push(sample);
        });
    }

    /// With their payloads if they have any.
    pub fn finish(
        mut self,
        numbering: &mut Numbering,
        tasks: &[Task],
        in_time_order: bool,
    ) -> (Vec<Sample>, Vec<PayloadId>) {
        self.flush();
        let Self { mut samples, leaves, has_payloads, .. } = self;
        let number = || {
            let mut leaves: Vec<_> = leaves.into_entries().into_iter().zip(0..).collect();
            leaves.par_sort_unstable_by_key(|&((leaf, ()), _)| leaf);
            let mut ids = vec![FrameId(0); leaves.len()];
            leaves.into_iter().for_each(|((leaf, ()), index)| ids[index] = numbering.id(leaf));
            ids
        };
        let order = |a: &Sample, b: &Sample| {
            if a.time == b.time {
                break_tie(a, b, tasks, has_payloads)
            } else {
                a.time.cmp(&b.time)
            }
        };
        let sort = || in_time_order.then(|| samples.par_sort_unstable_by(order));
        let (ids, _) = rayon::join(number, sort);
        samples.par_iter_mut().for_each(|it| it.stack.leaf = ids[it.stack.leaf.index()]);
        let payload = |sample: &mut Sample| {
            let (_, payload) = order_and_payload(sample);
            sample.count = 1;
            payload
        };
        let payloads = has_payloads.then(|| samples.par_iter_mut().map(payload).collect());
        (samples, payloads.unwrap_or_default())
    }
}

/// Threads take chunks in any order, so ties must be broken by what the samples hold.
#[cold]
fn break_tie(a: &Sample, b: &Sample, tasks: &[Task], has_payloads: bool) -> Ordering {
    let rest = |it: &Sample| {
        let Task { cpu, tid, .. } = tasks[it.task.index()];
        (has_payloads.then(|| order_and_payload(it).0), cpu, tid, it.event, it.address, it.period)
    };
    rest(a).cmp(&rest(b))
}
