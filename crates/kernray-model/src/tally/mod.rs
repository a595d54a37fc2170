//! Sums samples as they are read. This is the hottest code in most commands.
//!
//! Interrupted addresses are many and scattered, while their callers are few. So a stack is kept as
//! its leaf and the number of its callers: those stay in the processor's cache, and a sample costs
//! one miss.

mod batched_map;
mod callers;
mod list;
mod numbering;
mod sums;

use self::callers::Callers;
use self::list::SampleList;
use self::numbering::Numbering;
use self::sums::Sums;
use crate::{
    CallersId, CommId, Detail, Frame, Interner, Labels, LabelsId, PackedFrame, PayloadId, Payloads,
    Recording, Sample, Task, TaskId, TimedSample, Value,
};

/// Collects samples for a reader, keeping only the [`Detail`] that was asked for.
pub struct Tally {
    detail: Detail,
    callers: Callers,
    tasks: Interner<Task>,
    /// For the first so many tasks of a timeline, the task of their sums.
    summed_tasks: Vec<TaskId>,
    labels: Labels,
    payloads: Payloads,
    sums: Sums,
    /// Only for a timeline.
    list: SampleList,
    /// A reused scratch buffer.
    stack: Vec<PackedFrame>,
}

impl Tally {
    pub fn new(detail: &Detail) -> Self {
        let (callers, tasks, summed_tasks, labels, payloads, sums, stack) = Default::default();
        let (list, detail) = (SampleList::new(detail), detail.clone());
        Self { detail, callers, tasks, summed_tasks, labels, payloads, sums, list, stack }
    }

    /// The id to give to a task's samples.
    pub fn task(&mut self, task: Task) -> TaskId {
        self.tasks.intern(if self.detail.timeline { task } else { self.as_summed(task) }).into()
    }

    /// Leaves out what was not asked for.
    fn as_summed(&self, task: Task) -> Task {
        let Detail { comms, threads, cpus, .. } = self.detail;
        let (pid, tid) = if threads { (task.pid, task.tid) } else { (-1, -1) };
        let comm = if comms { task.comm } else { CommId(0) };
        Task { comm, pid, tid, cpu: if cpus { task.cpu } else { -1 }, ..task }
    }

    /// The id to give to a task, for those of the labels that were asked for.
    pub fn labels<'a>(&mut self, labels: impl IntoIterator<Item = (&'a str, Value)>) -> LabelsId {
        let wanted = labels.into_iter().filter(|(name, _)| self.detail.labels.wants(name));
        self.labels.intern(wanted)
    }

    /// `code` are the frames of the addresses in it that are to be named.
    pub fn payload(&mut self, bytes: &[u8], code: impl Iterator<Item = PackedFrame>) -> PayloadId {
        self.stack.extend(code);
        let code = self.callers.intern(&self.stack);
        self.stack.clear();
        self.payloads.intern(bytes, code)
    }

    /// Gives these callers' strays the address 0, and keeps the real ones in the timeline with the
    /// samples that are added next. As frames, they would grow with the number of samples.
    #[inline]
    pub fn set_strays_aside(&mut self, callers: &mut [PackedFrame]) {
        self.list.strays.clear();
        for caller in callers.iter_mut().filter(|caller| caller.unpack().is_stray()) {
            let frame = caller.unpack();
            self.list.strays.push(frame.location.number());
            *caller = frame.at_zero().into();
        }
    }

    /// Adds a sample whose `stack` is not yet set.
    #[inline(always)]
    pub fn add(&mut self, sample: Sample, leaf: PackedFrame, callers: &[PackedFrame]) {
        self.add_in_order(sample, leaf, callers, PayloadId::default(), 0);
    }

    /// The same, with what only a timeline keeps. It puts samples of equal times in `order`.
    #[inline(always)]
    pub fn add_in_order(
        &mut self,
        mut sample: Sample,
        leaf: PackedFrame,
        callers: &[PackedFrame],
        payload: PayloadId,
        order: u32,
    ) {
        if !self.is_wanted(sample.time) {
            return;
        }
        if self.detail.timeline {
            self.add_timed(
                TimedSample { sample, payload, order, ..TimedSample::default() },
                leaf,
                callers,
            );
        } else {
            sample.stack.callers = self.callers.intern(callers);
            if self.sums.push(sample, leaf) {
                self.sums.flush(drop);
            }
        }
    }

    #[inline(always)]
    fn is_wanted(&self, time: u64) -> bool {
        let times = &self.detail.times;
        times.is_empty() || times.iter().any(|range| range.contains(&time))
    }

    #[inline(always)]
    fn add_timed(&mut self, mut timed: TimedSample, leaf: PackedFrame, callers: &[PackedFrame]) {
        timed.sample.stack.callers = self.callers.intern(callers);
        let task = timed.sample.task.index();
        if task >= self.summed_tasks.len() {
            self.find_summed_tasks();
        }
        self.list.add(&mut self.sums, timed, leaf, self.summed_tasks[task], &self.tasks);
    }

    #[cold]
    fn find_summed_tasks(&mut self) {
        while let Some(&task) = self.tasks.get_index(self.summed_tasks.len()) {
            let summed = self.tasks.intern(self.as_summed(task));
            self.summed_tasks.push(summed.into());
        }
    }

    /// The same for frames that are not packed: the leaf, and then its callers.
    pub fn add_stack(&mut self, sample: Sample, frames: impl IntoIterator<Item = Frame>) {
        let mut stack = std::mem::take(&mut self.stack);
        stack.extend(frames.into_iter().map(PackedFrame::from));
        if let [leaf, callers @ ..] = &stack[..] {
            self.add(sample, *leaf, callers);
        }
        stack.clear();
        self.stack = stack;
    }

    /// Whether one of so many threads should hand it to a shared one. Otherwise each would come
    /// to hold most of the sums.
    pub fn is_full(&self, threads: usize) -> bool {
        const AMONG_ALL: usize = 400_000;
        // With fewer, most samples would be summed twice.
        const LEAST: usize = 28_000;
        self.sums.len() > LEAST.max(AMONG_ALL / threads)
    }

    pub fn absorb(&mut self, mut other: Self) {
        if self.tasks.is_empty() {
            *self = other;
            return;
        }
        other.end_run();
        let callers = self.callers.absorb(other.callers);
        let payloads = self.payloads.absorb(other.payloads, &callers);
        let labels = self.labels.absorb(&other.labels, |value| match *value {
            Value::Trace(event, payload) => Value::Trace(event, payloads[payload.index()]),
            _ => value.clone(),
        });
        let task = |&task: &Task| {
            self.tasks.intern(Task { labels: labels[task.labels.index()], ..task }).into()
        };
        let remap = IdRemap { tasks: other.tasks.iter().map(task).collect(), callers, payloads };
        if self.detail.timeline {
            self.list.absorb(&mut self.sums, (other.list, other.sums), remap);
        } else {
            self.sums.absorb(other.sums, &remap, drop);
        }
    }

    fn end_run(&mut self) {
        if self.detail.timeline {
            self.list.end_run(&mut self.sums, &self.tasks);
        }
    }

    /// Fills in a recording's frames, callers, tasks, labels, payloads, samples and timeline.
    pub fn finish_into(mut self, recording: &mut Recording) {
        self.end_run();
        for (_, value) in self.labels.all() {
            if let &Value::Code(frame) = value {
                self.callers.mention(frame.into());
            }
        }
        let (frames, mut callers) = self.callers.finish();
        let mut numbering = Numbering::new(frames);
        recording.tasks = self.tasks.into_values();
        if self.detail.timeline {
            recording.samples = self.sums.finish_in_place(&mut numbering);
            recording.timeline = self.list.finish();
        } else {
            recording.samples = self.sums.finish(&mut numbering);
        }
        (recording.labels, recording.payloads) = (self.labels, self.payloads.finish());
        let (frames, ids) = numbering.finish();
        callers.items_mut().iter_mut().for_each(|frame| *frame = ids[frame.index()]);
        (recording.frames, recording.callers) = (frames, callers);
    }
}

/// For each id of a tally that is merged into another, the new one.
struct IdRemap {
    tasks: Vec<TaskId>,
    callers: Vec<CallersId>,
    payloads: Vec<PayloadId>,
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use strum::VariantArray;

    use super::*;
    use crate::{FileOffset, ImageId, Location, MachineId, Mode, RuntimeAddress};

    fn frame() -> impl Strategy<Value = Frame> {
        let number = prop_oneof![0..300u64, u64::MAX - 1..];
        let image = prop_oneof![0..2u32, u32::MAX..];
        (0..2u32, 0..3, image, number, 0..5usize, any::<bool>()).prop_map(
            |(machine, kind, image, number, mode, is_return)| {
                let location = [
                    Location::Absolute(RuntimeAddress(number)),
                    Location::Loaded(ImageId(image), RuntimeAddress(number)),
                    Location::File(ImageId(image), FileOffset(number)),
                ][kind as usize];
                Frame {
                    machine: MachineId(machine),
                    location,
                    mode: Mode::VARIANTS[mode],
                    is_return,
                }
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 16, ..Default::default() })]

        #[test]
        fn any_share_among_threads_gives_what_plain_counting_does(
            stacks in prop::collection::vec(prop::collection::vec(frame(), 1..4), 900),
            samples in prop::collection::vec((0..900usize, 0..3, 0..3usize), 0..3000),
            timeline: bool,
        ) {
            let labels = crate::Wanted::all();
            let detail = Detail { threads: true, timeline, labels, ..Detail::default() };
            let mut tallies = [(); 3].map(|()| Tally::new(&detail));
            let mut expected = BTreeMap::<_, u64>::new();
            for (time, &(stack, tid, thread)) in (0..).zip(&samples) {
                let labels = tallies[thread].labels([("n", Value::Number(stack as i64 % 5))]);
                let task = tallies[thread].task(Task { tid, labels, ..Task::default() });
                let sample = Sample { task, count: 1, period: 7, time, ..Sample::default() };
                tallies[thread].add_stack(sample, stacks[stack].iter().copied());
                *expected.entry((stacks[stack].clone(), tid, Value::Number(stack as i64 % 5))).or_default() += 1;
            }
            let mut recording = Recording::default();
            let mut all = Tally::new(&detail);
            tallies.into_iter().for_each(|tally| all.absorb(tally));
            all.finish_into(&mut recording);

            let mut found = BTreeMap::<_, u64>::new();
            for sample in &recording.samples {
                let frames = recording.stack(sample.stack).map(|id| recording.frames[id]);
                let label = recording.label(sample, "n").unwrap().clone();
                *found.entry((frames.collect(), recording.task(sample).tid, label)).or_default() += sample.count;
                prop_assert_eq!(sample.period, 7 * sample.count);
            }
            prop_assert_eq!(recording.samples.len(), expected.len());
            prop_assert_eq!(found, expected);
            prop_assert!(recording.frames.is_sorted_by(|a, b| a < b));
        }
    }
}
