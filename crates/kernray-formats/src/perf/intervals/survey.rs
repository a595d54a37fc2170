//! A first look at every record's time and thread.

use std::collections::BTreeSet;
use std::io;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::records::{self, Glance, Glancer, Hit, Stamp};
use super::sources::{Source, Sources, SwitchFields};
use crate::Progress;
use crate::perf::abi::kind;
use crate::perf::scan::Scan;

/// Threads fall into so many classes, which the workers share out.
pub const CLASSES: usize = 8;

/// Neighbouring ids, as those of a guest's vCPUs are, fall into different ones.
#[inline]
pub fn class(tid: i32) -> usize {
    (tid ^ tid >> 3) as usize % CLASSES
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChunkSummary {
    /// Of the records that pairing needs.
    pub earliest: u64,
    pub index: usize,
    /// A bit for each class of the threads that those may be about.
    pub classes: u8,
}

pub struct Survey {
    /// The earliest first.
    pub chunks: Vec<ChunkSummary>,
    /// The processes that had exits.
    pub vmms: BTreeSet<i32>,
    /// Tracepoints have the root namespace's thread ids, and records those of the recorder's.
    local_tids: FxHashMap<i32, i32>,
    /// The values of that map.
    contained: FxHashSet<i32>,
    pub samples: u64,
    pub malformed: u64,
    /// Of the samples, and of the records of switches that pairing needs.
    pub earliest: u64,
    pub latest: u64,
}

impl Default for Survey {
    fn default() -> Self {
        let (chunks, vmms, local_tids, contained, samples, malformed) = Default::default();
        Self {
            chunks,
            vmms,
            local_tids,
            contained,
            samples,
            malformed,
            earliest: u64::MAX,
            latest: 0,
        }
    }
}

impl Survey {
    pub fn take(scan: &Scan, sources: &Sources, progress: &Progress) -> io::Result<Self> {
        progress.restart(scan.chunks.len() as u64);
        let add = |(mut survey, mut buffer): (Self, Vec<u8>), (index, chunk)| {
            records::read(scan, chunk, &mut buffer)?;
            survey.add_chunk(&Glancer::new(scan), sources, index, &buffer);
            progress.advance(1);
            io::Result::Ok((survey, buffer))
        };
        let parts = scan.chunks.par_iter().enumerate().try_fold(Default::default, add);
        let parts = parts.map(|part| part.map(|(survey, _)| survey));
        let mut all = parts.try_reduce(Self::default, |all, part| Ok(all.merge(part)))?;
        all.chunks.sort_unstable();
        all.contained = all.local_tids.values().copied().collect();
        Ok(all)
    }

    fn add_chunk(&mut self, glancer: &Glancer, sources: &Sources, index: usize, bytes: &[u8]) {
        let (scan, mut chunk) =
            (glancer.scan, ChunkSummary { earliest: u64::MAX, index, classes: 0 });
        let (mut last_vmm, mut may_be_contained) = (None, true);
        records::for_each(scan, bytes, |record_kind, _, record| {
            if record_kind != kind::SAMPLE {
                if sources.needs_records(record_kind)
                    && let Some(record) = records::parse(scan, record)
                    && let Some(Stamp { time, .. }) = Stamp::of(scan, record)
                {
                    (chunk.earliest, chunk.classes) = (chunk.earliest.min(time), u8::MAX);
                    if matches!(record_kind, kind::SWITCH | kind::SWITCH_CPU_WIDE) {
                        self.add_time(time);
                    }
                }
                return;
            }
            let Some(Glance { event, pid, tid, time }) = glancer.glance(record) else {
                self.malformed += 1;
                return;
            };
            self.samples += 1;
            self.add_time(time);
            let Some(source) = sources.of(event) else { return };
            chunk.earliest = chunk.earliest.min(time);
            chunk.classes |= if source.is_about_others() { u8::MAX } else { 1 << class(tid) };
            match source {
                Source::Exit(_) if last_vmm.replace(pid) != Some(pid) => _ = self.vmms.insert(pid),
                Source::Switch(fields) if may_be_contained && tid > 0 => {
                    may_be_contained = self.add_local_tid(scan, record, fields).is_some();
                }
                _ => {}
            }
        });
        self.chunks.extend((chunk.classes != 0).then_some(chunk));
    }

    #[inline]
    fn add_time(&mut self, time: u64) {
        (self.earliest, self.latest) = (self.earliest.min(time), self.latest.max(time));
    }

    /// `None` if the thread has only one id.
    fn add_local_tid(&mut self, scan: &Scan, record: &[u8], fields: &SwitchFields) -> Option<()> {
        let hit = Hit::parse(scan, records::parse(scan, record)?)?;
        let global = fields.prev.number(hit.payload())? as i32;
        (global != hit.stamp.tid).then(|| _ = self.local_tids.insert(global, hit.stamp.tid))
    }

    fn merge(mut self, other: Self) -> Self {
        self.chunks.extend(other.chunks);
        self.vmms.extend(other.vmms);
        self.local_tids.extend(other.local_tids);
        self.samples += other.samples;
        self.malformed += other.malformed;
        self.earliest = self.earliest.min(other.earliest);
        self.latest = self.latest.max(other.latest);
        self
    }

    /// The id in records, for one in a tracepoint's field. `None` for a thread outside the
    /// recorder's container whose id is also that of one inside.
    #[inline]
    pub fn local(&self, tid: u64) -> Option<i32> {
        let tid = tid as i32;
        self.local_tids
            .get(&tid)
            .copied()
            .or_else(|| (!self.contained.contains(&tid)).then_some(tid))
    }
}
