//! Puts records in time order, by a k-way merge of the chunks.
//!
//! A file is in order only within each CPU's buffer. Once each chunk's earliest time is known, a
//! chunk need not be read before that time has come, so memory holds only a few for each CPU.

use std::cmp::{Ordering, Reverse};
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::mpsc;
use std::{io, thread};

use rayon::prelude::*;

use super::records::{self, Hit, Stamp};
use super::sources::{Source, Sources};
use crate::Progress;
use crate::perf::abi::kind;
use crate::perf::record::Record;
use crate::perf::scan::Scan;

/// How many chunks are read and sorted ahead of the merge.
const READ_AHEAD: usize = 64;

/// What a look at every record's time gives.
pub struct Survey {
    /// The earliest time in each chunk that pairing needs, with its index, in that order.
    chunks: Vec<(u64, usize)>,
    /// The processes that had exits.
    pub vmms: BTreeSet<i32>,
    pub samples: u64,
    pub malformed: u64,
    /// Of the samples.
    pub earliest: u64,
    pub latest: u64,
}

impl Default for Survey {
    fn default() -> Self {
        let (chunks, vmms) = Default::default();
        Self { chunks, vmms, samples: 0, malformed: 0, earliest: u64::MAX, latest: 0 }
    }
}

impl Survey {
    pub fn take(scan: &Scan, sources: &Sources, progress: &Progress) -> io::Result<Self> {
        progress.restart(scan.chunks.len() as u64);
        let add = |(mut survey, mut buffer): (Self, Vec<u8>), (index, chunk)| {
            records::read(scan, chunk, &mut buffer)?;
            let earliest = survey.add_chunk(scan, sources, &buffer);
            survey.chunks.extend(earliest.map(|time| (time, index)));
            progress.advance(1);
            io::Result::Ok((survey, buffer))
        };
        let parts = scan.chunks.par_iter().enumerate().try_fold(Default::default, add);
        let parts = parts.map(|part| part.map(|(survey, _)| survey));
        let mut all = parts.try_reduce(Self::default, |all, part| Ok(all.merge(part)))?;
        all.chunks.sort_unstable();
        Ok(all)
    }

    /// Returns the earliest time among the records that are needed.
    fn add_chunk(&mut self, scan: &Scan, sources: &Sources, bytes: &[u8]) -> Option<u64> {
        let mut last_vmm = None;
        let time = |record: Record| {
            if record.header.kind != kind::SAMPLE {
                return time_if_needed(scan, sources, record);
            }
            let Some(Hit { stamp: Stamp { time, pid, .. }, event, .. }) = Hit::parse(scan, record)
            else {
                self.malformed += 1;
                return None;
            };
            self.samples += 1;
            (self.earliest, self.latest) = (self.earliest.min(time), self.latest.max(time));
            if matches!(sources.of(event)?, Source::Exit(_)) && last_vmm.replace(pid) != Some(pid) {
                self.vmms.insert(pid);
            }
            Some(time)
        };
        records::split(scan, bytes).filter_map(time).min()
    }

    fn merge(mut self, other: Self) -> Self {
        self.chunks.extend(other.chunks);
        self.vmms.extend(other.vmms);
        self.samples += other.samples;
        self.malformed += other.malformed;
        self.earliest = self.earliest.min(other.earliest);
        self.latest = self.latest.max(other.latest);
        self
    }

    /// Visits the records that pairing needs. Those of one time come in the file's order.
    pub fn in_time_order(
        &self,
        scan: &Scan,
        sources: &Sources,
        progress: &Progress,
        mut visit: impl FnMut(Record),
    ) -> io::Result<()> {
        progress.restart(self.chunks.len() as u64);
        let mut runs = BinaryHeap::<Run>::new();
        let mut visit_before = |runs: &mut BinaryHeap<Run>, limit: Option<(u64, usize)>| {
            while let Some(mut run) = runs.peek_mut()
                && limit.is_none_or(|limit| run.key() < limit)
            {
                let next = run.waiting.pop();
                if let Some(record) = next.and_then(|(_, at)| records::at(scan, &run.bytes, at)) {
                    visit(record);
                }
                if run.waiting.is_empty() {
                    PeekMut::pop(run);
                }
            }
        };
        thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel(READ_AHEAD);
            let mut reads = self.chunks.iter().map(|&(_, chunk)| Run::read(scan, sources, chunk));
            thread::Builder::new()
                .spawn_scoped(scope, move || _ = reads.try_for_each(|run| sender.send(run)))?;
            for run in receiver {
                let run = run?;
                visit_before(&mut runs, Some(run.key()));
                runs.push(run);
                progress.advance(1);
            }
            visit_before(&mut runs, None);
            Ok(())
        })
    }
}

#[inline]
fn time_if_needed(scan: &Scan, sources: &Sources, record: Record) -> Option<u64> {
    if record.header.kind == kind::SAMPLE {
        let hit = Hit::parse(scan, record)?;
        return sources.of(hit.event).map(|_| hit.stamp.time);
    }
    sources.needs_records(record.header.kind).then(|| Some(Stamp::of(scan, record)?.time))?
}

/// A sorted chunk. The greatest is the one whose next record is due first.
struct Run {
    chunk: usize,
    bytes: Vec<u8>,
    /// Times and offsets, the latest first.
    waiting: Vec<(u64, usize)>,
}

impl Run {
    fn read(scan: &Scan, sources: &Sources, chunk: usize) -> io::Result<Self> {
        let mut bytes = Vec::new();
        records::read(scan, &scan.chunks[chunk], &mut bytes)?;
        let entry = |it: Record| Some((time_if_needed(scan, sources, it)?, it.offset as usize));
        let mut waiting = Vec::with_capacity(bytes.len() / 64);
        waiting.extend(records::split(scan, &bytes).filter_map(entry));
        waiting.sort_unstable_by_key(|&entry| Reverse(entry));
        Ok(Self { chunk, bytes, waiting })
    }

    #[inline]
    fn key(&self) -> (u64, usize) {
        (self.waiting.last().map_or(0, |&(time, _)| time), self.chunk)
    }
}

impl Ord for Run {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        other.key().cmp(&self.key())
    }
}

impl PartialOrd for Run {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Run {}
