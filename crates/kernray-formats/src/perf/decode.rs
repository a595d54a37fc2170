//! The second pass: threads decode chunks of samples, and sum them as they go.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use kernray_model::unwind::Unwind;
use kernray_model::{Detail, Frame, RuntimeAddress, Sample, Tally, Task};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::abi::{field, flag, kind};
use super::broken_stacks::BrokenStacks;
use super::copied_stack::Unwinding;
use super::history::{History, Thread};
use super::record::RecordHeader;
use super::sample::RawSample;
use super::scan::{Chunk, Scan, position};
use super::stack::Scene;
use crate::Progress;

/// What one thread, or all of them, found.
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
    unwinder: Option<&dyn Unwind>,
    progress: &Progress,
) -> io::Result<Decoded> {
    progress.restart(scan.chunks.iter().map(|chunk| chunk.range.end - chunk.range.start).sum());
    let next = AtomicUsize::new(0);
    let work = || -> io::Result<Decoded> {
        let mut decoder = Decoder::new(scan, history, detail);
        decoder.unwinding = unwinder.map(Unwinding::new);
        let mut buffer = Vec::new();
        while let Some(chunk) = scan.chunks.get(next.fetch_add(1, Relaxed)) {
            buffer.resize((chunk.range.end - chunk.range.start) as usize, 0);
            scan.blobs[chunk.blob].fill(chunk.range.start, &mut buffer)?;
            decoder.add_chunk(chunk, &buffer);
            progress.advance(buffer.len() as u64);
        }
        Ok(decoder.found)
    };
    // A counter's rise is known only from its value in the sample before, wherever that is.
    let is_serial = scan.attrs.list().iter().any(|attr| attr.has(field::READ));
    let threads = if is_serial { 1 } else { rayon::current_num_threads().min(scan.chunks.len()) };
    (0..threads)
        .into_par_iter()
        .map(|_| work())
        .try_reduce_with(|a, b| Ok(a.merge(b)))
        .unwrap_or_else(work)
}

impl Decoded {
    fn merge(self, other: Self) -> Self {
        Self {
            tally: self.tally.merge(other.tally),
            records: self.records + other.records,
            malformed: self.malformed + other.malformed,
            earliest: self.earliest.min(other.earliest),
            latest: self.latest.max(other.latest),
            broken: self.broken.merge(other.broken),
        }
    }
}

struct Decoder<'a> {
    scan: &'a Scan,
    history: &'a History,
    detail: &'a Detail,
    is_timed: bool,
    /// Samples come in runs from one thread, so the last one is worth keeping.
    thread: Thread,
    stack: Vec<Frame>,
    /// The last value of each counter, by its id and, where threads inherit it, the thread.
    counters: FxHashMap<(u64, i32), u64>,
    unwinding: Option<Unwinding<'a>>,
    found: Decoded,
}

impl<'a> Decoder<'a> {
    fn new(scan: &'a Scan, history: &'a History, detail: &'a Detail) -> Self {
        let found = Decoded {
            tally: Tally::new(detail),
            records: 0,
            malformed: 0,
            earliest: u64::MAX,
            latest: 0,
            broken: BrokenStacks::default(),
        };
        let (thread, stack, counters) = Default::default();
        Self {
            scan,
            history,
            detail,
            is_timed: scan.attrs.are_timed(),
            thread,
            stack,
            counters,
            unwinding: None,
            found,
        }
    }

    fn add_chunk(&mut self, chunk: &Chunk, bytes: &[u8]) {
        let mut offset = 0;
        while let Some(header) = RecordHeader::parse(self.scan.endian, &bytes[offset..])
            && let Some(body) =
                bytes.get(offset + RecordHeader::SIZE..offset + usize::from(header.size))
        {
            if header.kind == kind::SAMPLE {
                match self.add_sample(
                    header,
                    body,
                    position(chunk.blob, chunk.range.start + offset as u64),
                ) {
                    Some(()) => self.found.records += 1,
                    None => self.found.malformed += 1,
                }
            }
            offset += usize::from(header.size);
        }
    }

    #[inline]
    fn add_sample(&mut self, header: RecordHeader, body: &[u8], position: u64) -> Option<()> {
        let Self { scan, history, detail, .. } = *self;
        let body = scan.endian.cursor(body);
        let event = scan.attrs.index_of_sample(body)?;
        let attr = &scan.attrs.list()[event];
        let raw = RawSample::parse(attr, body)?;
        if let Some(time) = raw.time {
            self.found.earliest = self.found.earliest.min(time);
            self.found.latest = self.found.latest.max(time);
        }

        let time = raw.time.filter(|_| self.is_timed).unwrap_or(position);
        if !self.thread.is(raw.pid, raw.tid, time) {
            self.thread = history.thread(raw.pid, raw.tid, time);
        }
        let scene = Scene { history, thread: &self.thread, time, detail };
        self.stack.clear();
        self.stack.push(scene.leaf(header.cpumode(), raw.address)?);
        if detail.stacks {
            scene.add_callers(&mut self.stack, raw.chain, scan.endian, &scan.deferred);
            if let Some(unwinding) = self.unwinding.as_mut().filter(|_| attr.copies_stacks())
                && let Some(end) = unwinding.add_callers(&mut self.stack, &scene, attr, raw.tail)
            {
                self.found.broken.add_unwound(end, &self.stack);
            }
        }

        let task = Task { comm: self.thread.comm, pid: raw.pid, tid: raw.tid, cpu: raw.cpu };
        let sample = Sample {
            event: event.into(),
            time: raw.time.unwrap_or(position),
            address: RuntimeAddress(raw.address),
            count: 1,
            period: raw.period,
            ..Sample::default()
        };
        if raw.counters.is_empty() {
            self.found.tally.add(sample, task, &self.stack);
        } else {
            self.add_counters(sample, task, &raw, attr.is(flag::INHERIT));
        }
        Some(())
    }

    /// A group sampled by its leader gives a sample for each member whose count rose.
    fn add_counters(&mut self, sample: Sample, task: Task, raw: &RawSample, is_per_thread: bool) {
        let endian = self.scan.endian;
        let mut own = sample;
        for (id, value) in
            raw.counters.iter().map(|(id, value)| (endian.u64(id), endian.u64(value)))
        {
            let before = self.counters.insert((id, if is_per_thread { raw.tid } else { 0 }), value);
            let period = value.saturating_sub(before.unwrap_or(0));
            match self.scan.attrs.index_of_id(id) {
                Some(event) if event == sample.event.index() => own.period = period,
                Some(event) if period > 0 => self.found.tally.add(
                    Sample { event: event.into(), period, ..sample },
                    task,
                    &self.stack,
                ),
                _ => {}
            }
        }
        self.found.tally.add(own, task, &self.stack);
    }
}
