//! The first pass: one serial walk that keeps everything but the samples, and cuts those into
//! chunks for the second pass to decode in parallel.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use kernray_files::{Allowance, Blob};
use kernray_model::{Jagged, Role};
use rustc_hash::FxHashMap;

use super::abi::{field, kind};
use super::attr::{Attr, Attrs};
use super::change::Change;
use super::cursor::{Cursor, Endian};
use super::extra::{self, Extras};
use super::features::Features;
use super::inflate::Inflater;
use super::loss::Losses;
use super::record::{Record, RecordHeader};
use super::walk::{Step, Walker};
use super::{event_name, simpleperf, skim};
use crate::Progress;
use crate::bundle::Label;
use crate::tracepoint::Format;

/// Small enough to leave most of the processor's cache to the sums.
const CHUNK_SIZE: u64 = 32 << 10;

/// Whole, sound records that lie side by side.
pub struct Chunk {
    pub blob: usize,
    pub range: Range<u64>,
}

/// A record's position in the order of all records, for recordings without times.
pub fn position(blob: usize, offset: u64) -> u64 {
    (blob as u64) << 48 | offset
}

pub struct Scan {
    pub endian: Endian,
    pub attrs: Attrs,
    pub features: Features,
    /// The files, and the decompressed records of each one that has any.
    pub blobs: Vec<Blob>,
    pub chunks: Vec<Chunk>,
    /// Each with its time, or its position if the recording has no times.
    pub changes: Vec<(u64, Change)>,
    /// The processes that have guest samples.
    pub guests: BTreeSet<i32>,
    pub deferred: DeferredChains,
    /// Names that came after their events were described.
    pub renamed_events: FxHashMap<usize, String>,
    pub losses: Losses,
    /// The position of each stretch of damage.
    pub damage: Vec<u64>,
    pub extras: Extras,
    /// The parts so far of a record that simpleperf has split.
    split_record: Vec<u8>,
    allowance: Allowance,
}

/// The user's parts of call chains, which the kernel wrote on its way back to user mode.
#[derive(Default)]
pub struct DeferredChains {
    /// When each was written, and its index.
    by_cookie: FxHashMap<u64, (u64, usize)>,
    chains: Jagged<[u8; 8]>,
}

impl DeferredChains {
    /// As in perf, a chain completes only the samples that came before it.
    pub fn get(&self, cookie: u64, sampled: u64) -> &[[u8; 8]] {
        let chain = self.by_cookie.get(&cookie).filter(|&&(written, _)| written >= sampled);
        chain.map_or(&[], |&(_, index)| self.chains.get(index))
    }
}

impl Scan {
    pub fn new(endian: Endian, attrs: Attrs, features: Features, allowance: Allowance) -> Self {
        let (blobs, chunks, changes, guests, deferred, renamed_events, losses) = Default::default();
        Self {
            endian,
            attrs,
            features,
            blobs,
            chunks,
            changes,
            guests,
            deferred,
            renamed_events,
            losses,
            damage: Vec::new(),
            extras: Extras::default(),
            split_record: Vec::new(),
            allowance,
        }
    }

    /// The format of an event's payloads, if it is a tracepoint that recorded them.
    pub fn format(&self, event: usize) -> Option<&Arc<Format>> {
        let attr = self.attrs.list().get(event)?;
        let has_payloads = attr.kind == event_name::TRACEPOINT && attr.has(field::RAW);
        self.features.formats.get(&attr.config).filter(|_| has_payloads)
    }

    /// Takes in one file's records. `name` tells it from the others of a directory.
    pub fn add_file(
        &mut self,
        name: &str,
        blob: Blob,
        records: Range<u64>,
        progress: &Progress,
    ) -> io::Result<()> {
        let mut inflater = None;
        self.walk(name, blob, records, &mut inflater, progress)?;
        if let Some(inflater) = inflater {
            self.losses.abandoned += inflater.abandoned;
            let blob = inflater.finish()?;
            let (name, records) = (format!("the decompressed records of {name}"), 0..blob.len());
            self.walk(&name, blob, records, &mut None, progress)?;
        }
        Ok(())
    }

    fn walk(
        &mut self,
        name: &str,
        blob: Blob,
        records: Range<u64>,
        inflater: &mut Option<Inflater>,
        progress: &Progress,
    ) -> io::Result<()> {
        let runs = skim::sample_runs(skim::PART, &blob, self.endian, &records, progress)?;
        let mut walker = Walker::new(&blob, self.endian, records.clone()).skipping(&runs);
        let mut chunk = records.start..records.start;
        while let Some(step) = walker.step()? {
            let record = match step {
                Step::Record(record) => record,
                Step::Damage(range) => {
                    inflater.iter_mut().for_each(Inflater::abandon);
                    self.damage.push(position(self.blobs.len(), range.start));
                    self.losses.add_damage(name, range, records.end);
                    continue;
                }
                Step::Cut(range) => {
                    // The whole blocks in a cut compressed record still hold whole samples.
                    let rest =
                        blob.read(range.start, (range.end - range.start).min(u16::MAX.into()))?;
                    let header = RecordHeader::parse(self.endian, &rest)
                        .filter(|header| is_compressed(header.kind));
                    if let Some(header) = header {
                        let body = self.endian.cursor(&rest[RecordHeader::SIZE..]);
                        get_or_start(inflater)?.feed(header.kind, body, &mut self.allowance)?;
                    }
                    self.losses.add_cut(name, range);
                    continue;
                }
            };
            if record.offset != chunk.end || chunk.end - chunk.start >= CHUNK_SIZE {
                self.add_chunk(std::mem::replace(&mut chunk, record.offset..record.offset));
            }
            chunk.end = record.end();
            match record.header.kind {
                kind::SAMPLE if record.header.is_guest() => {
                    self.guests.extend(self.attrs.pid_of_sample(record.body))
                }
                kind::SAMPLE => chunk.end = walker.skip_host_samples(),
                compressed if is_compressed(compressed) => {
                    get_or_start(inflater)?.feed(compressed, record.body, &mut self.allowance)?;
                    chunk.end = record.offset;
                }
                _ => _ = self.add_record(record, &blob),
            }
        }
        self.add_chunk(chunk);
        self.blobs.push(blob);
        Ok(())
    }

    fn add_chunk(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.chunks.push(Chunk { blob: self.blobs.len(), range });
        }
    }

    /// `None` for a record that is unknown or too short, and so passed over.
    fn add_record(&mut self, record: Record, blob: &Blob) -> Option<()> {
        let mut body = record.body;
        match record.header.kind {
            kind::ATTR => {
                let attr = Attr::parse(&mut body)?;
                self.attrs.add(attr, body);
            }
            kind::FEATURE => self.features.add(body.u64()?, body)?,
            kind::BUILD_ID => self.features.add_build_id(record.header.misc, body)?,
            kind::TRACING_DATA if record.header.size <= 16 => {
                let data = blob.read(record.end(), record.header.trailing(body)).ok()?;
                self.features.add_tracepoints(&data)?;
            }
            kind::TRACING_DATA | simpleperf::kind::KALLSYMS.. => {
                self.add_simpleperf_record(record.header.kind, body)?
            }
            kind::EVENT_TYPE if body.rest().starts_with(extra::SIGNATURE) => {
                body.take(extra::SIGNATURE.len() as u64)?;
                self.extras.add(body, &mut self.features)?;
            }
            kind::EVENT_TYPE => {
                _ = self.features.tracepoint_names.insert(body.u64()?, body.c_string())
            }
            kind::EVENT_UPDATE => {
                const NAME: u64 = 2;
                body.u64().filter(|&update| update == NAME)?;
                self.renamed_events.insert(self.attrs.index_of_id(body.u64()?)?, body.c_string());
            }
            kind::CALLCHAIN_DEFERRED => {
                let (cookie, len) = (body.u64()?, body.u64()?);
                let index = self.deferred.chains.push(body.words(len)?.iter().copied());
                self.deferred.by_cookie.insert(cookie, (self.time_of(record), index));
            }
            kind::LOST | kind::LOST_SAMPLES | kind::THROTTLE | kind::AUXTRACE => {
                self.losses.add_record(record)?
            }
            _ => self.changes.push((self.time_of(record), Change::parse(record)?)),
        }
        Some(())
    }

    fn add_simpleperf_record(&mut self, record_kind: u32, mut body: Cursor) -> Option<()> {
        match record_kind {
            simpleperf::kind::SPLIT => self.split_record.extend(body.rest()),
            simpleperf::kind::SPLIT_END => {
                let whole = std::mem::take(&mut self.split_record);
                let inner = RecordHeader::parse(self.endian, &whole)?.kind;
                if ![simpleperf::kind::SPLIT, simpleperf::kind::SPLIT_END].contains(&inner) {
                    self.add_simpleperf_record(
                        inner,
                        self.endian.cursor(&whole[RecordHeader::SIZE..]),
                    );
                }
            }
            kind::TRACING_DATA | simpleperf::kind::TRACING_DATA => {
                self.features.add_tracepoints(body.rest().get(4..)?)?
            }
            simpleperf::kind::KALLSYMS => {
                let len = body.u32()?;
                let (path, machine) = ("kallsyms".into(), Role::Host.to_string());
                let label = Label { path, machine, is_kernel: true, ..Label::default() };
                let list = body.take(len.into()).filter(|list| !list.is_empty())?;
                self.extras.files.push((label, Blob::Memory(list.into())));
            }
            simpleperf::kind::EVENT_IDS => {
                for _ in 0..body.u64()? {
                    self.attrs.add_id(body.u64()?.try_into().ok()?, body.u64()?);
                }
            }
            _ => {}
        }
        Some(())
    }

    fn time_of(&self, record: Record) -> u64 {
        if self.attrs.are_timed() {
            self.attrs.time_in_trailer(record.body).unwrap_or(0)
        } else {
            position(self.blobs.len(), record.offset)
        }
    }
}

fn is_compressed(record_kind: u32) -> bool {
    matches!(record_kind, kind::COMPRESSED | kind::COMPRESSED2)
}

fn get_or_start(inflater: &mut Option<Inflater>) -> io::Result<&mut Inflater> {
    Ok(match inflater {
        Some(inflater) => inflater,
        none => none.insert(Inflater::new()?),
    })
}
