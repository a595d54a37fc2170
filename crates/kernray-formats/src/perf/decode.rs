//! The second pass: threads decode chunks of samples, and sum them as they go.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use kernray_model::unwind::Unwind;
use kernray_model::{
    Detail, EventId, LabelsId, PackedFrame, PayloadId, RuntimeAddress, Sample, Tally, Task, TaskId,
};
use rayon::prelude::*;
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

/// What one thread, or all of them, decoded.
pub struct Decoded {
    pub tally: Tally,
    pub records: u64,
    pub malformed: u64,
    pub earliest: u64,
    pub latest: u64,
    pub broken: BrokenStacks,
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
    let threads = if is_serial { 1 } else { rayon::current_num_threads().min(scan.chunks.len()) };
    let (next, all) = (AtomicUsize::new(0), Mutex::new(Decoded::new(detail)));
    let merge = |decoded| all.lock().unwrap_or_else(PoisonError::into_inner).absorb(decoded);
    let work = || -> io::Result<()> {
        let mut decoder = Decoder::new(scan, history, detail);
        (decoder.labeller, decoder.unwinding) = (labeller, unwinder.map(Unwinding::new));
        let mut buffer = Vec::new();
        while let Some(chunk) = scan.chunks.get(next.fetch_add(1, Relaxed)) {
            buffer.resize((chunk.range.end - chunk.range.start) as usize, 0);
            scan.blobs[chunk.blob].fill(chunk.range.start, &mut buffer)?;
            decoder.add_chunk(chunk, &buffer);
            progress.advance(buffer.len() as u64);
            if decoder.decoded.tally.is_full(threads) {
                merge(decoder.take());
            }
        }
        merge(decoder.decoded);
        Ok(())
    };
    (0..threads).into_par_iter().try_for_each(|_| work())?;
    Ok(all.into_inner().unwrap_or_else(PoisonError::into_inner))
}

impl Decoded {
    pub fn new(detail: &Detail) -> Self {
        let (tally, broken) = (Tally::new(detail), BrokenStacks::default());
        Self { tally, records: 0, malformed: 0, earliest: u64::MAX, latest: 0, broken }
    }

    fn absorb(&mut self, other: Self) {
        self.tally.absorb(other.tally);
        self.records += other.records;
        self.malformed += other.malformed;
        self.earliest = self.earliest.min(other.earliest);
        self.latest = self.latest.max(other.latest);
        self.broken.absorb(other.broken);
    }
}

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
    /// The last value of each counter, by its id and, where threads inherit it, the thread.
    counters: FxHashMap<(u64, i32), u64>,
    labeller: Option<&'a Labeller<'a>>,
    unwinding: Option<Unwinding<'a>>,
    decoded: Decoded,
}

impl<'a> Decoder<'a> {
    fn new(scan: &'a Scan, history: &'a History, detail: &'a Detail) -> Self {
        let (thread, task, callers, counters) = Default::default();
        Self {
            scan,
            history,
            detail,
            is_timed: scan.attrs.are_timed(),
            thread,
            task,
            callers,
            counters,
            labeller: None,
            unwinding: None,
            decoded: Decoded::new(detail),
        }
    }

    fn take(&mut self) -> Decoded {
        // Task ids belong to one tally, so the cached one must go.
        self.thread = Thread::default();
        std::mem::replace(&mut self.decoded, Decoded::new(self.detail))
    }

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
                    None => self.decoded.malformed += 1,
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
            self.decoded.earliest = self.decoded.earliest.min(time);
            self.decoded.latest = self.decoded.latest.max(time);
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
                self.decoded.broken.add_chain(attr, leaf, &self.callers);
            } else if let Some(unwinding) = &mut self.unwinding
                && let Some(end) =
                    unwinding.add_callers(leaf, &mut self.callers, &locator, attr, raw.tail)
            {
                self.decoded.broken.add_unwound(end, self.callers.last().unwrap_or(&leaf));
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
                tally.add_with_payload(sample, leaf, &self.callers, payload, (position / 8) as u32)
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
