use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::query::Weight;
use crate::{CommId, Detail, EventId, Frame, Recording, Sample, StackId, StackInterner};

/// Collects samples for a reader, keeping only the [`Detail`] that was asked for.
pub struct Tally {
    detail: Detail,
    stacks: StackInterner,
    sums: FxHashMap<Key, Weight>,
    timeline: Vec<Sample>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    event: EventId,
    stack: StackId,
    comm: CommId,
    pid: i32,
    tid: i32,
    cpu: i32,
}

impl std::hash::Hash for Key {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u64(
            u64::from(self.stack.0) | u64::from(self.comm.0) << 32 ^ u64::from(self.event.0) << 52,
        );
        state.write_u64(
            u64::from(self.tid.cast_unsigned()) | u64::from(self.cpu.cast_unsigned()) << 32,
        );
    }
}

impl Tally {
    pub fn new(detail: &Detail) -> Self {
        Self {
            detail: detail.clone(),
            stacks: StackInterner::default(),
            sums: FxHashMap::default(),
            timeline: Vec::new(),
        }
    }

    /// Adds a sample whose `stack` field is not yet set. `frames` must not be empty.
    #[inline]
    pub fn add(&mut self, sample: Sample, frames: &[Frame]) {
        let Detail { comms, threads, cpus, timeline, ref times, .. } = self.detail;
        if !times.is_empty() && !times.iter().any(|range| range.contains(&sample.time)) {
            return;
        }
        let stack = self.stacks.intern(frames);
        if timeline {
            self.timeline.push(Sample { stack, ..sample });
            return;
        }
        let (pid, tid) = if threads { (sample.pid, sample.tid) } else { (-1, -1) };
        let comm = if comms { sample.comm } else { CommId(0) };
        let key = Key {
            event: sample.event,
            stack,
            comm,
            pid,
            tid,
            cpu: if cpus { sample.cpu } else { -1 },
        };
        *self.sums.entry(key).or_default() += Weight::of(&sample);
    }

    pub fn merge(mut self, other: Self) -> Self {
        let stacks = self.stacks.absorb(other.stacks);
        for (key, weight) in other.sums {
            *self.sums.entry(Key { stack: stacks[key.stack.index()], ..key }).or_default() +=
                weight;
        }
        self.timeline.extend(
            other
                .timeline
                .into_iter()
                .map(|sample| Sample { stack: stacks[sample.stack.index()], ..sample }),
        );
        self
    }

    /// Fills in a recording's frames, stacks and samples.
    pub fn finish_into(self, recording: &mut Recording) {
        (recording.frames, recording.stacks) = self.stacks.finish();
        recording.samples = self.timeline;
        // Threads take chunks in any order, so ties must be broken by what the samples hold.
        recording
            .samples
            .par_sort_unstable_by_key(|s| (s.time, s.cpu, s.tid, s.event, s.address, s.period));
        recording.samples.extend(self.sums.into_iter().map(
            |(Key { event, stack, comm, pid, tid, cpu }, weight)| Sample {
                event,
                stack,
                comm,
                pid,
                tid,
                cpu,
                count: weight.samples,
                period: weight.period,
                ..Sample::default()
            },
        ));
    }
}
