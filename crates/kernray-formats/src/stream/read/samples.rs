//! The second pass: threads read parts of the stream, and sum their samples as they go.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use kernray_model::unwind::Unwind;
use kernray_model::{
    Detail, EventId, INTERRUPTS, LabelsId, PackedFrame, RuntimeAddress, Sample, Tally, Task,
    TaskId, Value,
};
use rayon::prelude::*;

use super::ends::EarlyEnds;
use super::part::Part;
use super::stack::Locator;
use super::tracker::Context;
use super::{Dialect, Stream};
use crate::Progress;
use crate::stream::wire::{self, Caller, StackEnd};
use crate::stream::{Item, Record};

/// No real weight is so large, and sums of these cannot overflow.
const MAX_WEIGHT: u64 = 1 << 40;

/// What one thread, or all of them, read.
pub struct Summed {
    pub tally: Tally,
    pub records: u64,
    pub earliest: u64,
    pub latest: u64,
    /// Only an unwinder knows more of these than the first pass does.
    pub ends: EarlyEnds,
}

pub fn read(
    stream: &Stream,
    parts: &[&Part],
    detail: &Detail,
    unwinder: Option<&dyn Unwind>,
    progress: &Progress,
) -> io::Result<Summed> {
    // With no clock or a coarse one many samples tie, and their order must not be left to chance.
    let threads = if detail.timeline { 1 } else { rayon::current_num_threads().min(parts.len()) };
    let (next, all) = (AtomicUsize::new(0), Mutex::new(Summed::new(detail)));
    let merge = |summed| all.lock().unwrap_or_else(PoisonError::into_inner).absorb(summed);
    let work = || -> io::Result<()> {
        let new = || Summer::new(stream, detail, unwinder);
        let (mut reader, mut summer) = (stream.part_reader(progress), new());
        while let Some(part) = parts.get(next.fetch_add(1, Relaxed)) {
            reader.read(part, detail.stacks || unwinder.is_some(), &mut |item, context| {
                if let Item::Record(Record::Sample(it, callers)) | Item::Plain(it, callers) = item {
                    summer.add(it, callers, &context);
                }
            })?;
            if summer.summed.tally.is_full(threads) {
                merge(std::mem::replace(&mut summer, new()).summed);
            }
        }
        merge(summer.summed);
        Ok(())
    };
    (0..threads).into_par_iter().try_for_each(|_| work())?;
    Ok(all.into_inner().unwrap_or_else(PoisonError::into_inner))
}

impl Summed {
    pub fn new(detail: &Detail) -> Self {
        let (tally, ends) = (Tally::new(detail), EarlyEnds::default());
        Self { tally, records: 0, earliest: u64::MAX, latest: 0, ends }
    }

    pub fn absorb(&mut self, other: Self) {
        self.tally.absorb(other.tally);
        self.records += other.records;
        self.earliest = self.earliest.min(other.earliest);
        self.latest = self.latest.max(other.latest);
        self.ends.absorb(&other.ends);
    }

    #[inline]
    pub fn add_time(&mut self, time: u64) {
        (self.earliest, self.latest) = (self.earliest.min(time), self.latest.max(time));
    }
}

struct Summer<'a> {
    stream: &'a Stream,
    detail: &'a Detail,
    unwinder: Option<&'a dyn Unwind>,
    wants_interrupts: bool,
    /// Samples come in runs from one task, so the last is worth keeping.
    last_task: Option<(Task, TaskId)>,
    /// Reused scratch buffer.
    callers: Vec<PackedFrame>,
    summed: Summed,
}

impl<'a> Summer<'a> {
    fn new(stream: &'a Stream, detail: &'a Detail, unwinder: Option<&'a dyn Unwind>) -> Self {
        let (wants_interrupts, summed) = (detail.labels.wants(INTERRUPTS), Summed::new(detail));
        let (last_task, callers) = Default::default();
        Self { stream, detail, unwinder, wants_interrupts, last_task, callers, summed }
    }

    /// `None` for a sample that the first pass did not see, in a file that has changed since.
    #[inline(always)]
    fn add(&mut self, sample: &wire::Sample, chain: &[Caller], context: &Context) -> Option<()> {
        let metadata = &self.stream.metadata;
        let (boot, sampler) =
            (metadata.boots.get(context.boot)?, metadata.events.sampler(context)?);
        let (event, mode) = (sampler.event?, boot.mode_of(sample));
        let locator = Locator::new(boot, sample.space, context.moment);

        let (mut address, mut leaf) =
            (sample.address, locator.frame(sample.address, mode, false).into());
        self.callers.clear();
        if self.detail.stacks || self.unwinder.is_some() {
            self.add_callers(&locator, sample, chain, sampler.is_by_probe, context);
        }
        if let Some(exit) = &context.exit {
            address = exit.frames.first().map_or(address, |frame| frame.address);
            let frames = metadata.vmm.frames(exit)?.into_iter().map(PackedFrame::from);
            self.callers.splice(..0, frames.chain([leaf]));
            leaf = self.callers.remove(0);
        }

        let named = boot.task(sample.task, context.moment);
        let unnamed = || metadata.tasks.comm(locator.program(), sample.space, mode, sample.idle);
        let comm = named.and_then(|named| named.comm).unwrap_or_else(unnamed);
        let space = boot.space_as_task(sample.space, sampler.is_by_probe);
        let (pid, tid) = metadata.tasks.ids(sample.task, named, space);
        let has_cpu = self.stream.dialect != Dialect::Managarm;
        let cpu = i32::try_from(sample.cpu).ok().filter(|_| has_cpu).unwrap_or(-1);
        let labels = self.labels(event, sample);
        let task = self.task(Task { comm, pid, tid, cpu, idle: sample.idle, labels });

        let (time, address) = (boot.nanoseconds(context.moment.ticks), RuntimeAddress(address));
        let period = if sample.weight > 0 { sample.weight } else { sampler.weight }.min(MAX_WEIGHT);
        let summed = Sample { event, task, time, address, count: 1, period, ..Sample::default() };
        self.summed.tally.add(summed, leaf, if self.detail.stacks { &self.callers } else { &[] });
        self.summed.records += 1;
        self.summed.add_time(time);
        Some(())
    }

    fn add_callers(
        &mut self,
        locator: &Locator,
        sample: &wire::Sample,
        chain: &[Caller],
        is_by_probe: bool,
        context: &Context,
    ) {
        let unwinder = self.unwinder.filter(|_| is_by_probe || sample.end == StackEnd::Copied);
        let unwound = unwinder.and_then(|unwinder| locator.unwind(unwinder, sample, chain));
        let (callers, end) = unwound.as_ref().map_or((chain, None), |(it, end)| (it, *end));
        locator.add_callers(sample, callers, &mut self.callers);
        self.summed.ends.add(sample, end, context.exit.as_deref());
    }

    #[inline(always)]
    fn labels(&mut self, event: EventId, sample: &wire::Sample) -> LabelsId {
        if !self.wants_interrupts || self.stream.outline.events[event].labels.is_empty() {
            return LabelsId::default();
        }
        self.summed.tally.labels([(INTERRUPTS, Value::of_interrupts(sample.interrupts_off))])
    }

    #[inline(always)]
    fn task(&mut self, task: Task) -> TaskId {
        match self.last_task {
            Some((last, id)) if last == task => id,
            _ => self.last_task.insert((task, self.summed.tally.task(task))).1,
        }
    }
}
