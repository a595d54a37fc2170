//! The second pass: threads read parts of the stream, and sum their samples as they go.

use std::io;

use kernray_model::unwind::Unwind;
use kernray_model::{
    Detail, EventId, INTERRUPTS, LabelsId, PackedFrame, PayloadId, RuntimeAddress, Sample, Task,
    TaskId, Value,
};

use super::ends::EarlyEnds;
use super::part::Part;
use super::stack::Locator;
use super::tracker::Context;
use super::{Dialect, Stream};
use crate::Progress;
use crate::stream::wire::{self, Caller, StackEnd};
use crate::stream::{Item, Record};
use crate::summing::Summed;

/// No real weight is so large. Sums saturate.
const MAX_WEIGHT: u64 = 1 << 40;

pub fn read(
    stream: &Stream,
    parts: &[&Part],
    detail: &Detail,
    unwinder: Option<&dyn Unwind>,
    progress: &Progress,
) -> io::Result<Summed<EarlyEnds>> {
    Summed::of(parts, detail, false, || {
        let mut reader = stream.part_reader(progress);
        move |part: &&Part, summed: &mut Summed<EarlyEnds>| {
            let mut summer = Summer::new(stream, detail, unwinder, summed);
            reader.read(part, detail.stacks || unwinder.is_some(), &mut |item, context| {
                if let Item::Record(Record::Sample(it, callers)) | Item::Plain(it, callers) = item {
                    summer.add(it, callers, &context);
                }
            })
        }
    })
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
    summed: &'a mut Summed<EarlyEnds>,
}

impl<'a> Summer<'a> {
    fn new(
        stream: &'a Stream,
        detail: &'a Detail,
        unwinder: Option<&'a dyn Unwind>,
        summed: &'a mut Summed<EarlyEnds>,
    ) -> Self {
        let wants_interrupts = detail.labels.wants(INTERRUPTS);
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
        let callers = if self.detail.stacks { &self.callers[..] } else { &[] };
        self.summed.tally.add_in_order(summed, leaf, callers, PayloadId::default(), context.order);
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
        self.summed.faults.add(sample, end, context.exit.as_deref());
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
