//! Reads what was measured and not sampled: spans, calls, and what an emulator's plugin counted.
//!
//! Their order matters, so one thread reads the parts that have any.

use std::collections::BTreeMap;

use kernray_model::{
    Calls, Census, CommId, Detail, Frame, FrameId, Interner, InterruptsOff, Mode, Recording,
    Region, RegionId, RuntimeAddress, Sample, Span, SummedSpans, Task,
};
use rustc_hash::FxHashMap;

use super::boot::{Boot, mode_of};
use super::ends::EarlyEnds;
use super::events::unit_name;
use super::metadata::Metadata;
use super::stack::Locator;
use super::tasks::KERNEL;
use super::tracker::Context;
use crate::stream::clock::Moment;
use crate::stream::wire::{self, Unit};
use crate::stream::{Exact, Item, Record, Total};
use crate::summing::Summed;

/// No real count is so large.
const LARGEST_COUNT: u64 = 1 << 40;
/// Beyond this sum an address counts once, so that no sum of samples overflows.
const LARGEST_SUM: u64 = 1 << 56;

/// Boot, CPU, space, function and caller.
type CallSite = (usize, u32, u64, u64, u64);

pub struct Measurements<'a> {
    metadata: &'a Metadata,
    detail: &'a Detail,
    /// The totals are read in place of the samples.
    reads_totals: bool,
    recording: Recording,
    /// The totals, and the times of the spans.
    summed: Summed<EarlyEnds>,
    regions: FxHashMap<(usize, u64), RegionId>,
    region_names: Interner<(String, &'static str)>,
    /// Each total, and the moment of its first record.
    calls: BTreeMap<CallSite, (u64, Moment)>,
    /// Frames that are no sample's. They go after the others.
    frames: Interner<Frame>,
}

impl<'a> Measurements<'a> {
    pub fn new(
        metadata: &'a Metadata,
        detail: &'a Detail,
        reads_totals: bool,
        recording: Recording,
    ) -> Self {
        let (regions, region_names, calls, frames) = Default::default();
        let summed = Summed::new(detail);
        Self {
            metadata,
            detail,
            reads_totals,
            recording,
            summed,
            regions,
            region_names,
            calls,
            frames,
        }
    }

    pub fn add(&mut self, item: &Item, context: &Context) {
        // A file that changed since the first pass may tell of more boots.
        let (Item::Record(record), Some(boot)) = (item, self.metadata.boots.get(context.boot))
        else {
            return;
        };
        match record {
            Record::Span(span) => self.span(span, boot, context),
            Record::Exact(exact) => self.exact(exact, boot, context),
            Record::Calls(calls) => {
                let key = (context.boot, calls.cpu, calls.space, calls.function, calls.caller);
                let (total, _) = self.calls.entry(key).or_insert((0, context.moment));
                *total = calls.count.max(*total);
            }
            _ => {}
        }
    }

    fn span(&mut self, span: &wire::Span, boot: &Boot, context: &Context) {
        let time = boot.nanoseconds(context.moment.ticks);
        let region = self.region(context.boot, span.region);
        self.summed.add_time(time);
        let times = &self.detail.times;
        if !times.is_empty() && !times.iter().any(|range| range.contains(&time)) {
            return;
        }
        let overhead = boot.regions.get(&span.region).map_or(0, |definition| {
            definition
                .inner_overhead
                .saturating_mul(span.inner.into())
                .saturating_add(definition.overhead)
        });
        let named = boot.task(span.task, context.moment);
        let (pid, tid) = self.metadata.tasks.ids(span.task, named, 0);
        let comm = named.and_then(|named| named.comm).unwrap_or(KERNEL);
        let task = Task { pid, tid, ..task_on(span.cpu, comm) };
        let length = span.length.saturating_sub(overhead);
        self.recording.spans.push(Span { region, time, length, depth: span.depth, task });
    }

    /// A region is known by its name, since its id may differ from boot to boot.
    fn region(&mut self, boot: usize, id: u64) -> RegionId {
        *self.regions.entry((boot, id)).or_insert_with(|| {
            let region = match self.metadata.boots[boot].regions.get(&id) {
                Some(definition) => Region {
                    name: definition.name.clone(),
                    unit: unit_name(definition.unit),
                    hz: match definition.unit {
                        Unit::Nanoseconds => Some(1_000_000_000),
                        _ => Some(definition.hz).filter(|&hz| hz > 0),
                    },
                    overhead: definition.overhead,
                    exact: None,
                },
                None => {
                    Region { name: format!("[region {id}]"), unit: "events", ..Region::default() }
                }
            };
            let index = self.region_names.intern((region.name.clone(), region.unit));
            let regions = &mut self.recording.regions;
            regions.extend((index == regions.len()).then_some(region));
            index.into()
        })
    }

    fn exact(&mut self, exact: &Exact, boot: &Boot, context: &Context) {
        match *exact {
            Exact::Total(total) if self.reads_totals => {
                self.total(&total, &Locator::new(boot, total.space, context.moment))
            }
            Exact::Lengths { cpu, region, length, count } if self.detail.times.is_empty() => {
                let (region, task) = (self.region(context.boot, region), task_on(cpu, KERNEL));
                let count = count.min(LARGEST_COUNT);
                self.recording.summed_spans.push(SummedSpans { region, length, count, task });
            }
            Exact::Census { region, unfinished, interrupted, left_out } => {
                let region = self.region(context.boot, region);
                let all = self.recording.regions[region].exact.get_or_insert_default();
                *all = Census {
                    unfinished: all.unfinished.saturating_add(unfinished),
                    interrupted: all.interrupted.saturating_add(interrupted),
                    left_out: all.left_out.saturating_add(left_out),
                };
            }
            Exact::InterruptsOff { began, ended, count, total, longest } => {
                let locator = Locator::new(boot, 0, context.moment);
                let [began, ended] = [began, ended]
                    .map(|at| self.frames.intern(locator.frame(at, Mode::Kernel, false)).into());
                let stretches = InterruptsOff { began, ended, count, total, longest };
                self.recording.interrupts_off.push(stretches);
            }
            Exact::Total(_) | Exact::Lengths { .. } => {}
        }
    }

    fn total(&mut self, total: &Total, locator: &Locator) {
        let Summed { tally, records, .. } = &mut self.summed;
        let comm = self.metadata.tasks.program_comm(locator.program()).unwrap_or(KERNEL);
        let (task, count) = (tally.task(task_on(total.cpu, comm)), total.count.min(LARGEST_COUNT));
        for at in total.addresses() {
            let count = count.min(LARGEST_SUM.saturating_sub(*records)).max(1);
            let address = RuntimeAddress(at);
            let sample = Sample { task, address, count, period: count, ..Sample::default() };
            tally.add_stack(sample, [locator.frame(at, mode_of(total.mode), false)]);
            *records += count;
        }
    }

    /// Sums the calls of all CPUs and boots, by their function and caller in `frames`.
    fn sum_calls(&mut self) -> BTreeMap<(usize, Option<usize>), u64> {
        let mut calls = Vec::from_iter(std::mem::take(&mut self.calls));
        calls.sort_by_key(|&(_, (_, moment))| moment);
        let mut totals = BTreeMap::<_, u64>::new();
        for ((boot, _, space, function, caller), (count, moment)) in calls {
            let locator = Locator::new(&self.metadata.boots[boot], space, moment);
            let mode = if space == 0 { Mode::Kernel } else { Mode::User };
            let mut frame = |at, is_return| self.frames.intern(locator.frame(at, mode, is_return));
            let key = (frame(function, false), (caller != 0).then(|| frame(caller, true)));
            let total = totals.entry(key).or_default();
            *total = total.saturating_add(count);
        }
        totals
    }

    /// The whole recording, given its samples.
    pub fn finish(mut self, samples: Summed<EarlyEnds>) -> Recording {
        let calls = self.sum_calls();
        let Self { mut recording, mut summed, frames, .. } = self;
        summed.absorb(samples);
        recording.records = summed.records;
        recording.header.span = (summed.latest > 0).then_some(summed.earliest..=summed.latest);
        summed.tally.finish_into(&mut recording);

        let first = recording.frames.len();
        let id = |index: usize| FrameId::from(first + index);
        recording.frames.extend(frames.into_values());
        recording.calls.extend(calls.into_iter().map(|((function, caller), count)| Calls {
            function: id(function),
            caller: caller.map(id),
            count,
        }));
        for it in &mut recording.interrupts_off {
            (it.began, it.ended) = (id(it.began.index()), id(it.ended.index()));
        }
        recording
    }
}

fn task_on(cpu: u32, comm: CommId) -> Task {
    Task { comm, pid: -1, tid: -1, cpu: cpu.try_into().unwrap_or(-1), ..Task::default() }
}
