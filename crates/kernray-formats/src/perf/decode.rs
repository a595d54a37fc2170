//! The second pass: threads decode chunks of samples, and sum them as they go.

use std::io;

use kernray_model::unwind::Unwind;
use kernray_model::{
    Detail, EventId, LabelsId, PackedFrame, PayloadId, RuntimeAddress, Sample, Task, TaskId,
};
use rustc_hash::FxHashMap;

use super::abi::{field, flag, kind};
use super::broken_stacks::BrokenStacks;
use super::copied_stack::Unwinding;
use super::cursor::{Cursor, Endian};
use super::history::{History, Thread};
use super::labels::Labeller;
use super::record::RecordHeader;
use super::sample::RawSample;
use super::scan::{Chunk, Scan, position};
use super::stack::Locator;
use crate::Progress;
use crate::summing::{Faults, Summed};

pub type Decoded = Summed<BadSamples>;

#[derive(Default)]
pub struct BadSamples {
    pub malformed: u64,
    pub broken: BrokenStacks,
}

impl Faults for BadSamples {
    fn absorb(&mut self, other: Self) {
        self.malformed += other.malformed;
        self.broken.absorb(other.broken);
    }
}

pub fn decode(
    scan: &Scan,
    history: &History,
    detail: &Detail,
    labeller: Option<&Labeller>,
    unwinder: Option<&dyn Unwind>,
    progress: &Progress,
) -> io::Result<Decoded> {
    progress.restart(scan.chunks.iter().map(|chunk| chunk.range.end - chunk.range.start).sum());
    // A counter's rise is known only from its value in the sample before, wherever that is.
    let is_serial = scan.attrs.list().iter().any(|attr| attr.has(field::READ));
    Decoded::of(&scan.chunks, detail, is_serial, || {
        let (mut buffer, mut counters) = (Vec::new(), Counters::default());
        move |chunk: &Chunk, decoded: &mut Decoded| {
            buffer.resize((chunk.range.end - chunk.range.start) as usize, 0);
            scan.blobs[chunk.blob].fill(chunk.range.start, &mut buffer)?;
            let (thread, task, callers) = Default::default();
            let mut decoder = Decoder {
                scan,
                history,
                detail,
                is_timed: scan.attrs.are_timed(),
                thread,
                task,
                callers,
                counters: &mut counters,
                labeller,
                unwinding: unwinder.map(Unwinding::new),
                decoded,
            };
            decoder.add_chunk(chunk, &buffer);
            progress.advance(buffer.len() as u64);
            Ok(())
        }
    })
}

/// The last value of each counter, by its id and, where threads inherit it, the thread.
type Counters = FxHashMap<(u64, i32), u64>;

struct Decoder<'a> {
    scan: &'a Scan,
    history: &'a History,
    detail: &'a Detail,
    is_timed: bool,
    /// Samples come in runs from one thread, so the last one is worth keeping.
    thread: Thread,
    /// Its CPU, and the id of both.
    task: (i32, TaskId),
    callers: Vec<PackedFrame>,
    counters: &'a mut Counters,
    labeller: Option<&'a Labeller<'a>>,
    unwinding: Option<Unwinding<'a>>,
    decoded: &'a mut Decoded,
}

impl Decoder<'_> {
    fn add_chunk(&mut self, chunk: &Chunk, bytes: &[u8]) {
        // With constants, the compiler makes a loop for each common case that tests for no other.
        let is_plain = matches!(self.scan.attrs.list(), [attr] if !attr.has(field::READ))
            && self.labeller.is_none();
        match (self.scan.endian, is_plain, self.detail.stacks) {
            (Endian::Little, true, false) => self.add_all::<true>(chunk, bytes, false),
            (Endian::Little, true, true) => self.add_all::<true>(chunk, bytes, true),
            (_, _, stacks) => self.add_all::<false>(chunk, bytes, stacks),
        }
    }

    /// A plain recording is little-endian, and has one event without labels, payloads or counters.
    #[inline(always)]
    fn add_all<const IS_PLAIN: bool>(&mut self, chunk: &Chunk, mut bytes: &[u8], stacks: bool) {
        let endian = if IS_PLAIN { Endian::Little } else { self.scan.endian };
        let end = position(chunk.blob, chunk.range.end);
        while let Some(header) = RecordHeader::parse(endian, bytes)
            && let Some((record, rest)) = bytes.split_at_checked(header.size.into())
            && let Some(body) = record.get(RecordHeader::SIZE..)
        {
            if header.kind == kind::SAMPLE {
                let position = end - bytes.len() as u64;
                match self.add_sample::<IS_PLAIN>(header, endian.cursor(body), position, stacks) {
                    Some(()) => self.decoded.records += 1,
                    None => self.decoded.faults.malformed += 1,
                }
            }
            bytes = rest;
        }
    }

    #[inline(always)]
    fn add_sample<const IS_PLAIN: bool>(
        &mut self,
        header: RecordHeader,
        body: Cursor,
        position: u64,
        stacks: bool,
    ) -> Option<()> {
        let Self { scan, history, detail, .. } = *self;
        let event = if IS_PLAIN { 0 } else { scan.attrs.index_of_sample(body)? };
        let attr = &scan.attrs.list()[event];
        let raw = RawSample::parse(attr, body)?;
        if let Some(time) = raw.time {
            self.decoded.add_time(time);
        }

        let time = raw.time.filter(|_| self.is_timed).unwrap_or(position);
        if !self.thread.is(raw.pid, raw.tid, time) || self.task.0 != raw.cpu {
            self.switch_to(raw.pid, raw.tid, raw.cpu, time);
        }
        let locator = Locator { history, thread: &self.thread, time, detail };
        let leaf = locator.leaf(header.cpumode(), raw.address)?;
        if stacks {
            self.callers.clear();
            locator.add_callers(leaf, &mut self.callers, raw.chain, body.endian(), &scan.deferred);
            if !attr.copies_stacks() {
                self.decoded.faults.broken.add_chain(attr, leaf, &self.callers);
            } else if let Some(unwinding) = &mut self.unwinding
                && let Some(end) =
                    unwinding.add_callers(leaf, &mut self.callers, &locator, attr, raw.tail)
            {
                self.decoded.faults.broken.add_unwound(end, self.callers.last().unwrap_or(&leaf));
            }
            if detail.stray_callers {
                self.decoded.tally.set_strays_aside(&mut self.callers);
            }
        }

        let task = self.task.1;
        // A closure, so that the common branch keeps the sample in registers.
        let sample = || Sample {
            event: event.into(),
            task,
            time: raw.time.unwrap_or(position),
            address: RuntimeAddress(raw.address),
            count: 1,
            period: raw.period,
            ..Sample::default()
        };
        if IS_PLAIN || raw.counters.is_empty() && self.labeller.is_none() {
            self.decoded.tally.add(sample(), leaf, if stacks { &self.callers } else { &[] });
        } else {
            self.add_uncommon(sample(), leaf, body.rest(), time, position);
        }
        Some(())
    }

    #[cold]
    fn switch_to(&mut self, pid: i32, tid: i32, cpu: i32, time: u64) {
        self.thread = self.history.thread(pid, tid, time);
        let task = Task { comm: self.thread.comm, pid, tid, cpu, ..Task::default() };
        self.task = (cpu, self.decoded.tally.task(task));
    }

    /// A sample with labels, a payload or counters. It is parsed anew, since handing its fields
    /// over would take those of every sample out of the registers.
    #[inline(never)]
    fn add_uncommon(
        &mut self,
        sample: Sample,
        leaf: PackedFrame,
        body: &[u8],
        time: u64,
        position: u64,
    ) {
        let Self { scan: Scan { endian, attrs, .. }, history, detail, labeller, .. } = *self;
        let (attr, tally) = (&attrs.list()[sample.event.index()], &mut self.decoded.tally);
        let Some(raw) = RawSample::parse(attr, endian.cursor(body)) else { return };
        let locator = Locator { history, thread: &self.thread, time, detail };
        let (labels, payload) =
            labeller.map(|it| it.take(sample.event, &raw, &locator, tally)).unwrap_or_default();
        let mut own = sample;
        if labels != LabelsId::default() {
            let RawSample { pid, tid, cpu, .. } = raw;
            let task = Task { comm: self.thread.comm, pid, tid, cpu, labels, ..Task::default() };
            own.task = tally.task(task);
        }
        let mut add = |sample, payload| match labeller {
            Some(it) if it.keeps_payloads => {
                tally.add_in_order(sample, leaf, &self.callers, payload, (position / 8) as u32)
            }
            _ => tally.add(sample, leaf, &self.callers),
        };
        // A group sampled by its leader gives a sample for each member whose count rose.
        let tid = if attr.is(flag::INHERIT) { self.thread.tid } else { 0 };
        for (id, value) in
            raw.counters.iter().map(|(id, value)| (endian.u64(id), endian.u64(value)))
        {
            let period = value.saturating_sub(self.counters.insert((id, tid), value).unwrap_or(0));
            match attrs.index_of_id(id).map(EventId::from) {
                Some(event) if event == sample.event => own.period = period,
                Some(event) if period > 0 => {
                    add(Sample { event, period, ..sample }, PayloadId::default())
                }
                _ => {}
            }
        }
        add(own, payload);
    }
}
