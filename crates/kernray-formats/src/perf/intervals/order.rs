//! Puts each thread's records in time order. No interval depends on more than that, so workers can
//! share the threads out.
//!
//! A file is in order only within each CPU's buffer. Chunks are read in the order of their earliest
//! times, and records wait in their threads' queues until no earlier one can come. So memory holds
//! only a few chunks for each CPU.

use std::io;

use rustc_hash::FxHashMap;

use super::Plan;
use super::records::{self, Glance, Glancer, Hit, Stamp};
use super::sources::Source;
use super::survey::{CLASSES, class};
use crate::Progress;
use crate::perf::abi::kind;
use crate::perf::scan::Scan;

/// So many records are queued before any is visited. Their chunks should fit in the processor's cache.
const BATCH: usize = 4096;

/// A record, as one of the threads that it is about sees it.
pub struct Turn<'a> {
    pub tid: i32,
    pub time: u64,
    pub role: Role,
    /// From the record's start.
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy)]
struct Entry {
    time: u64,
    chunk: u32,
    offset: u32,
    buffer: u32,
    role: Role,
}

#[derive(Clone, Copy)]
pub enum Role {
    /// Of this event.
    Sample(u16),
    /// The thread is the `next` of a `sched_switch`.
    SwitchedIn,
    Notice,
}

#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    /// How many entries point into it.
    uses: usize,
}

/// One worker's share.
pub struct Order<'a> {
    glancer: Glancer<'a>,
    plan: &'a Plan,
    /// A bit for each class of its threads.
    classes: u8,
    queues: FxHashMap<i32, Vec<Entry>>,
    queued: usize,
    buffers: Vec<Buffer>,
    /// The indices of those that are not in use.
    free: Vec<usize>,
}

impl<'a> Order<'a> {
    pub fn new(scan: &'a Scan, plan: &'a Plan, worker: usize, workers: usize) -> Self {
        let classes = (worker..CLASSES).step_by(workers).map(|class| 1 << class).sum();
        let (queues, queued, buffers, free) = Default::default();
        Self { glancer: Glancer::new(scan), plan, classes, queues, queued, buffers, free }
    }

    /// A thread's records of one time come in the file's order.
    pub fn run(mut self, progress: &Progress, mut visit: impl FnMut(Turn)) -> io::Result<()> {
        let mut limit = BATCH;
        for chunk in &self.plan.survey.chunks {
            progress.advance(1);
            if chunk.classes & self.classes == 0 {
                continue;
            }
            if self.queued >= limit {
                self.visit_before(Some(chunk.earliest), &mut visit);
                // What is left is sorted again, which must not happen too often.
                limit = BATCH + 2 * self.queued;
            }
            self.read(chunk.index)?;
        }
        self.visit_before(None, &mut visit);
        Ok(())
    }

    fn read(&mut self, chunk: usize) -> io::Result<()> {
        let (scan, before) = (self.glancer.scan, self.queued);
        let buffer = self.free.pop().unwrap_or_else(|| {
            self.buffers.push(Buffer::default());
            self.buffers.len() - 1
        });
        let mut bytes = std::mem::take(&mut self.buffers[buffer].bytes);
        records::read(scan, &scan.chunks[chunk], &mut bytes)?;
        records::for_each(scan, &bytes, |record_kind, offset, record| {
            let (chunk, offset, buffer) = (chunk as u32, offset as u32, buffer as u32);
            self.add(
                record_kind,
                record,
                Entry { time: 0, chunk, offset, buffer, role: Role::Notice },
            );
        });
        self.buffers[buffer] = Buffer { bytes, uses: self.queued - before };
        self.free.extend((self.queued == before).then_some(buffer));
        Ok(())
    }

    /// Queues a record for the threads that it is about.
    #[inline(always)]
    fn add(&mut self, record_kind: u32, record: &[u8], entry: Entry) -> Option<()> {
        let (scan, Plan { sources, survey, .. }) = (self.glancer.scan, self.plan);
        if record_kind != kind::SAMPLE {
            let record =
                sources.needs_records(record_kind).then(|| records::parse(scan, record))??;
            let stamp = Stamp::of(scan, record)?;
            self.push(stamp.of_subject(record)?.tid, Entry { time: stamp.time, ..entry });
            return Some(());
        }
        let Glance { event, tid, time, .. } = self.glancer.glance(record)?;
        let entry = Entry { time, role: Role::Sample(event as u16), ..entry };
        let source = sources.of(event)?;
        let payload = match source.is_about_others() {
            true => Hit::of_event(scan, event, records::parse(scan, record)?)?.payload(),
            false => &[],
        };
        match source {
            Source::Switch(fields) => {
                let (prev, next) = (fields.prev.number(payload)?, fields.next.number(payload)?);
                for (tid, role) in [(prev, entry.role), (next, Role::SwitchedIn)] {
                    // The idle task waits for nothing.
                    if tid != 0
                        && let Some(tid) = survey.local(tid)
                    {
                        self.push(tid, Entry { role, ..entry });
                    }
                }
            }
            Source::Wake { pid, .. } => self.push(survey.local(pid.number(payload)?)?, entry),
            _ => self.push(tid, entry),
        }
        Some(())
    }

    #[inline(always)]
    fn push(&mut self, tid: i32, entry: Entry) {
        if self.classes >> class(tid) & 1 == 1 {
            match self.queues.get_mut(&tid) {
                Some(queue) => queue.push(entry),
                None => _ = self.queues.insert(tid, vec![entry]),
            }
            self.queued += 1;
        }
    }

    fn visit_before(&mut self, end: Option<u64>, visit: &mut impl FnMut(Turn)) {
        const PREFETCH: usize = 32;
        let Self { queues, queued, buffers, free, .. } = self;
        // A queue that stayed empty since the last time is most likely not needed again.
        queues.retain(|_, queue| !queue.is_empty());
        for (&tid, queue) in queues {
            // It consists of a few sorted runs, which a stable sort only has to merge.
            queue.sort_by_key(|it| (it.time, it.chunk));
            let due = queue.partition_point(|it| end.is_none_or(|end| it.time < end));
            for batch in queue[..due].chunks(PREFETCH) {
                // Prefetch, so that the cache misses overlap.
                for &Entry { offset, buffer, .. } in batch {
                    let bytes = &buffers[buffer as usize].bytes[offset as usize..];
                    std::hint::black_box([bytes.first().copied(), bytes.get(64).copied()]);
                }
                for &Entry { time, offset, buffer, role, .. } in batch {
                    let Buffer { bytes, uses } = &mut buffers[buffer as usize];
                    visit(Turn { tid, time, role, bytes: &bytes[offset as usize..] });
                    *uses -= 1;
                    if *uses == 0 {
                        free.push(buffer as usize);
                    }
                }
            }
            queue.drain(..due);
            *queued -= due;
        }
    }
}
