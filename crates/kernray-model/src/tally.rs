//! Sums samples as they are read. This is the hottest code in most commands.
//!
//! Interrupted addresses are many and scattered, while their callers are few. So a stack is kept as
//! its leaf and the number of its callers: those stay in the processor's cache, and a sample costs
//! one miss. Whole stacks are put together only at the end.

use std::hash::{BuildHasher, Hash, Hasher};

use hashbrown::HashTable;
use rayon::prelude::*;
use rustc_hash::FxBuildHasher;

use crate::intern::StackInterner;
use crate::query::Weight;
use crate::{
    CommId, Detail, EventId, Frame, FrameId, Interner, Jagged, Recording, Sample, StackId,
};

const BATCH: usize = 256;
const NO_CALLERS: StackId = StackId(0);

/// Collects samples for a reader, keeping only the [`Detail`] that was asked for.
pub struct Tally {
    detail: Detail,
    callers: StackInterner,
    contexts: Interner<Context>,
    /// Samples come in runs from one thread.
    latest: Option<(Context, u32)>,
    /// Looked up together, so that the processor waits for several misses at once.
    pending: Vec<(Key, Weight)>,
    sums: Vec<(Key, Weight)>,
    index: HashTable<u32>,
    /// Until the end, each sample's `stack` is an index of `sums`.
    timeline: Vec<Sample>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Context {
    event: EventId,
    comm: CommId,
    pid: i32,
    tid: i32,
    cpu: i32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    callers: StackId,
    leaf: Frame,
    /// 0 in a timeline, whose samples keep their own.
    context: u32,
}

/// A key and its weight, once the leaf has a number.
struct Sum {
    callers: StackId,
    leaf: FrameId,
    context: u32,
    weight: Weight,
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(u64::from(self.callers.0) << 32 | u64::from(self.context));
        self.leaf.hash(state);
    }
}

impl Tally {
    pub fn new(detail: &Detail) -> Self {
        let mut callers = StackInterner::default();
        callers.intern(&[]);
        let (contexts, latest, pending, sums, index, timeline) = Default::default();
        Self { detail: detail.clone(), callers, contexts, latest, pending, sums, index, timeline }
    }

    /// Adds a sample whose `stack` field is not yet set. `frames` must not be empty.
    #[inline]
    pub fn add(&mut self, sample: Sample, frames: &[Frame]) {
        let Detail { timeline, ref times, .. } = self.detail;
        if !times.is_empty() && !times.iter().any(|range| range.contains(&sample.time)) {
            return;
        }
        let context = if timeline { 0 } else { self.context(&sample) };
        let callers =
            if frames.len() == 1 { NO_CALLERS } else { self.callers.intern(&frames[1..]) };
        self.pending.push((Key { callers, leaf: frames[0], context }, Weight::of(&sample)));
        if timeline {
            self.timeline.push(sample);
        }
        if self.pending.len() == BATCH {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let Self { pending, sums, index, timeline, .. } = self;
        let hash = |key: &Key| FxBuildHasher.hash_one(key);
        if !pending.is_empty() && index.capacity() < sums.len() + pending.len() {
            // Filling a new table reads the keys in order, where growing this one would jump about.
            *index = HashTable::with_capacity(2 * (sums.len() + BATCH));
            for ((key, _), place) in sums.iter().zip(0..) {
                index.insert_unique(hash(key), place, |&it| hash(&sums[it as usize].0));
            }
        }
        // Reading each likely match, with nothing waiting on it, fetches them all side by side.
        let likely = pending.iter().filter_map(|(key, _)| index.find(hash(key), |_| true));
        std::hint::black_box(likely.map(|&it| sums[it as usize].0.context).fold(0, u32::max));

        let first = timeline.len().saturating_sub(pending.len());
        let mut samples = timeline[first..].iter_mut();
        for (key, weight) in pending.drain(..) {
            let is_same = |&it: &u32| sums[it as usize].0 == key;
            let entry = index.entry(hash(&key), is_same, |&it| hash(&sums[it as usize].0));
            let place = *entry.or_insert(sums.len() as u32).get();
            match sums.get_mut(place as usize) {
                Some((_, sum)) => *sum += weight,
                None => sums.push((key, weight)),
            }
            samples.next().into_iter().for_each(|sample| sample.stack = StackId(place));
        }
    }

    #[inline]
    fn context(&mut self, sample: &Sample) -> u32 {
        let Detail { comms, threads, cpus, .. } = self.detail;
        let (pid, tid) = if threads { (sample.pid, sample.tid) } else { (-1, -1) };
        let comm = if comms { sample.comm } else { CommId(0) };
        let cpu = if cpus { sample.cpu } else { -1 };
        let context = Context { event: sample.event, comm, pid, tid, cpu };
        match self.latest {
            Some((latest, number)) if latest == context => number,
            _ => self.latest.insert((context, self.contexts.intern(context) as u32)).1,
        }
    }

    /// What both have counted is joined later, by sorting.
    pub fn merge(mut self, mut other: Self) -> Self {
        self.flush();
        other.flush();
        let callers = self.callers.absorb(other.callers);
        let contexts: Vec<_> =
            other.contexts.values().iter().map(|&it| self.contexts.intern(it) as u32).collect();
        let first = self.sums.len() as u32;
        self.index = HashTable::new();
        self.sums.reserve_exact(other.sums.len());
        self.sums.extend(other.sums.into_iter().map(|(key, weight)| {
            let context = contexts.get(key.context as usize).copied().unwrap_or(0);
            (Key { callers: callers[key.callers.index()], context, ..key }, weight)
        }));
        let renumber = |sample: Sample| Sample { stack: StackId(first + sample.stack.0), ..sample };
        self.timeline.extend(other.timeline.into_iter().map(renumber));
        self
    }

    /// Fills in a recording's frames, stacks and samples.
    pub fn finish_into(mut self, recording: &mut Recording) {
        self.flush();
        let Self { detail, callers, contexts, mut sums, index, mut timeline, .. } = self;
        drop(index);
        if detail.timeline {
            // The field is free, and carries each one's old place through the sort.
            sums.iter_mut().zip(0..).for_each(|((key, _), place)| key.context = place);
        }
        let (frames, callers) = callers.finish();
        let (frames, mut sums) = number_leaves(frames, sums);
        // In this order, samples in one function with the same callers lie side by side.
        sums.par_sort_unstable_by_key(|sum| (sum.callers, sum.leaf, sum.context));

        let (mut stacks, mut samples) = (Jagged::default(), Vec::new());
        let mut stack_of_sum = vec![StackId(0); if detail.timeline { sums.len() } else { 0 }];
        for same in sums.chunk_by(|a, b| (a.callers, a.leaf) == (b.callers, b.leaf)) {
            let callers = callers.get(same[0].callers.index()).iter().copied();
            let stack = stacks.push(std::iter::once(same[0].leaf).chain(callers)).into();
            if detail.timeline {
                same.iter().for_each(|sum| stack_of_sum[sum.context as usize] = stack);
                continue;
            }
            samples.extend(same.chunk_by(|a, b| a.context == b.context).map(|parts| {
                let Context { event, comm, pid, tid, cpu } =
                    contexts.values()[parts[0].context as usize];
                let Weight { period, samples: count } = parts.iter().map(|sum| sum.weight).sum();
                Sample { event, stack, comm, pid, tid, cpu, count, period, ..Sample::default() }
            }));
        }
        drop(sums);
        timeline.par_iter_mut().for_each(|it| it.stack = stack_of_sum[it.stack.index()]);
        // Threads take chunks in any order, so ties must be broken by what the samples hold.
        let rest = |it: &Sample| (it.cpu, it.tid, it.event, it.address, it.period);
        timeline
            .par_sort_unstable_by(|a, b| a.time.cmp(&b.time).then_with(|| rest(a).cmp(&rest(b))));

        (recording.frames, recording.stacks) = (frames, stacks);
        recording.samples = if detail.timeline { timeline } else { samples };
    }
}

/// Adds the leaves to the callers' frames in order of address, which also speeds their naming.
fn number_leaves(known: Interner<Frame>, mut sums: Vec<(Key, Weight)>) -> (Vec<Frame>, Vec<Sum>) {
    sums.par_sort_unstable_by(|(a, _), (b, _)| a.leaf.cmp(&b.leaf).then(a.context.cmp(&b.context)));
    let mut frames = known.values().to_vec();
    let mut latest: Option<(Frame, FrameId)> = None;
    let number = |(Key { callers, leaf, context }, weight)| {
        let (_, id) = latest.filter(|&(latest, _)| latest == leaf).unwrap_or_else(|| {
            let id = known.get(&leaf).unwrap_or_else(|| {
                frames.push(leaf);
                frames.len() - 1
            });
            (leaf, id.into())
        });
        latest = Some((leaf, id));
        Sum { callers, leaf: id, context, weight }
    };
    let sums = sums.into_iter().map(number).collect();
    (frames, sums)
}
