//! Sums samples as they are read. This is the hottest code in most commands.
//!
//! Interrupted addresses are many and scattered, while their callers are few. So a stack is kept as
//! its leaf and the number of its callers: those stay in the processor's cache, and a sample costs
//! one miss.

mod callers;
mod numbering;
mod packed;
mod sums;

use rayon::prelude::*;

use self::callers::Callers;
use self::numbering::Numbering;
use self::packed::Packed;
use self::sums::{Key, Sums};
use crate::query::Weight;
use crate::{CommId, Detail, Frame, Interner, Recording, Sample, Stack, Task, TaskId};

/// Collects samples for a reader, keeping only the [`Detail`] that was asked for.
pub struct Tally {
    detail: Detail,
    callers: Callers,
    tasks: Interner<Task>,
    /// Samples come in runs from one task.
    latest: Option<(Task, TaskId)>,
    /// One of these two stays empty.
    sums: Sums,
    timeline: Vec<Sample>,
}

impl Tally {
    pub fn new(detail: &Detail) -> Self {
        let (callers, tasks, latest, sums, timeline) = Default::default();
        Self { detail: detail.clone(), callers, tasks, latest, sums, timeline }
    }

    /// Adds a sample whose `task` and `stack` are not yet set. `frames` must not be empty.
    #[inline(always)]
    pub fn add(&mut self, sample: Sample, task: Task, frames: &[Frame]) {
        let times = &self.detail.times;
        if !times.is_empty() && !times.iter().any(|range| range.contains(&sample.time)) {
            return;
        }
        let task = match self.latest {
            Some((latest, id)) if latest == task => id,
            _ => self.switch_to(task),
        };
        let (leaf, callers) = (frames[0].into(), self.callers.intern(&frames[1..]));
        if self.detail.timeline {
            let stack = Stack { leaf: self.callers.frame(leaf), callers };
            self.timeline.push(Sample { task, stack, ..sample });
        } else {
            self.sums.add(Key { leaf, callers, task, event: sample.event }, Weight::of(&sample));
        }
    }

    fn switch_to(&mut self, task: Task) -> TaskId {
        let Detail { comms, threads, cpus, timeline, .. } = self.detail;
        let (pid, tid) = if threads || timeline { (task.pid, task.tid) } else { (-1, -1) };
        let comm = if comms || timeline { task.comm } else { CommId(0) };
        let cpu = if cpus || timeline { task.cpu } else { -1 };
        self.latest.insert((task, self.tasks.intern(Task { comm, pid, tid, cpu }).into())).1
    }

    pub fn merge(mut self, other: Self) -> Self {
        let Self { callers, tasks, sums, mut timeline, .. } = other;
        let tasks = tasks.into_values().into_iter().map(|task| self.tasks.intern(task).into());
        let tasks: Vec<TaskId> = tasks.collect();
        let (frames, callers) = self.callers.absorb(callers);
        self.sums.absorb(sums, |key| Key {
            callers: callers[key.callers.index()],
            task: tasks[key.task.index()],
            ..key
        });
        timeline.par_iter_mut().for_each(|Sample { task, stack, .. }| {
            *task = tasks[task.index()];
            (stack.leaf, stack.callers) =
                (frames[stack.leaf.index()], callers[stack.callers.index()]);
        });
        pour(timeline, &mut self.timeline);
        self
    }

    /// Fills in a recording's frames, callers, tasks and samples.
    pub fn finish_into(self, recording: &mut Recording) {
        let Self { detail, callers, tasks, sums, mut timeline, .. } = self;
        let (tasks, sums) = (tasks.into_values(), sums.into_sorted());
        let (frames, mut callers) = callers.finish();
        let mut numbering = Numbering::new(frames);
        let sample = |(key, weight): (Key, Weight)| {
            let Key { leaf, callers, task, event } = key;
            let (stack, Weight { samples: count, period }) =
                (Stack { leaf: numbering.id(leaf), callers }, weight);
            Sample { event, task, stack, count, period, ..Sample::default() }
        };
        let sums = sums.into_iter().map(sample).collect();
        let (frames, ids) = numbering.finish();
        callers.items_mut().iter_mut().for_each(|frame| *frame = ids[frame.index()]);
        timeline.par_iter_mut().for_each(|it| it.stack.leaf = ids[it.stack.leaf.index()]);

        // Threads take chunks in any order, so ties must be broken by what the samples hold.
        let rest = |it: &Sample| {
            let Task { cpu, tid, .. } = tasks[it.task];
            (cpu, tid, it.event, it.address, it.period)
        };
        timeline
            .par_sort_unstable_by(|a, b| a.time.cmp(&b.time).then_with(|| rest(a).cmp(&rest(b))));
        (recording.frames, recording.callers, recording.tasks) = (frames, callers, tasks);
        recording.samples = if detail.timeline { timeline } else { sums };
    }
}

/// Moves the items in no particular order, and frees their old place as it goes.
fn pour<T>(mut from: Vec<T>, into: &mut Vec<T>) {
    const PORTION: usize = 1 << 16;
    into.reserve_exact(from.len());
    while !from.is_empty() {
        into.extend(from.drain(from.len().saturating_sub(PORTION)..));
        from.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{FileOffset, ImageId, MachineId, Mode, Place, RuntimeAddress};

    fn frame() -> impl Strategy<Value = Frame> {
        let number = prop_oneof![0..3u64, u64::MAX - 1..];
        let image = prop_oneof![0..2u32, u32::MAX..];
        (0..2u32, 0..3, image, number, 0..5usize, any::<bool>()).prop_map(
            |(machine, kind, image, number, mode, is_return)| {
                let place = [
                    Place::Bare(RuntimeAddress(number)),
                    Place::Loaded(ImageId(image), RuntimeAddress(number)),
                    Place::File(ImageId(image), FileOffset(number)),
                ][kind as usize];
                Frame { machine: MachineId(machine), place, mode: Mode::ALL[mode], is_return }
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 40, ..Default::default() })]

        #[test]
        fn any_share_among_threads_gives_what_plain_counting_does(
            stacks in prop::collection::vec(prop::collection::vec(frame(), 1..4), 60),
            samples in prop::collection::vec((0..60usize, 0..3, 0..3usize), 0..1500),
            timeline: bool,
        ) {
            let detail = Detail { threads: true, timeline, ..Detail::default() };
            let mut tallies = [(); 3].map(|()| Tally::new(&detail));
            let mut expected = BTreeMap::<_, u64>::new();
            for (time, &(stack, tid, thread)) in (0..).zip(&samples) {
                let sample = Sample { count: 1, period: 7, time, ..Sample::default() };
                tallies[thread].add(sample, Task { tid, ..Task::default() }, &stacks[stack]);
                *expected.entry((stacks[stack].clone(), tid)).or_default() += 1;
            }
            let mut recording = Recording::default();
            tallies.into_iter().reduce(Tally::merge).unwrap().finish_into(&mut recording);

            let mut found = BTreeMap::<_, u64>::new();
            for sample in &recording.samples {
                let frames = recording.stack(sample.stack).map(|id| recording.frames[id]);
                *found.entry((frames.collect(), recording.task(sample).tid)).or_default() += sample.count;
                prop_assert_eq!(sample.period, 7 * sample.count);
            }
            prop_assert_eq!(recording.samples.len(), if timeline { samples.len() } else { expected.len() });
            prop_assert_eq!(found, expected);
            prop_assert!(recording.frames.is_sorted_by(|a, b| a < b));
            prop_assert!(recording.samples.is_sorted_by_key(|sample| sample.time));
        }
    }
}
