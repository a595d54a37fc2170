//! The records that pairing reads: samples, and the kernel's notices of switches, forks and losses.

use std::cell::Cell;
use std::io;

use crate::perf::abi::{field, kind};
use crate::perf::attr::Attr;
use crate::perf::record::{Record, RecordHeader};
use crate::perf::sample::RawSample;
use crate::perf::scan::{Chunk, Scan};

/// When and where a record was written. What it does not say is -1.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub time: u64,
    pub pid: i32,
    pub tid: i32,
    pub cpu: i32,
}

/// A sample.
pub struct Hit<'a> {
    pub stamp: Stamp,
    pub header: RecordHeader,
    pub attr: &'a Attr,
    pub raw: RawSample<'a>,
}

impl<'a> Hit<'a> {
    pub fn parse(scan: &'a Scan, record: Record<'a>) -> Option<Self> {
        Self::of_event(scan, scan.attrs.index_of_sample(record.body)?, record)
    }

    #[inline(always)]
    pub fn of_event(scan: &'a Scan, event: usize, record: Record<'a>) -> Option<Self> {
        let Record { header, body, .. } = record;
        let attr = &scan.attrs.list()[event];
        let raw = RawSample::parse(attr, body)?;
        let stamp = Stamp { time: raw.time?, pid: raw.pid, tid: raw.tid, cpu: raw.cpu };
        Some(Self { stamp, header, attr, raw })
    }

    /// A tracepoint's fields.
    #[inline(always)]
    pub fn payload(&self) -> &'a [u8] {
        self.raw.payload(self.attr).unwrap_or_default()
    }
}

impl Stamp {
    /// Of any record that the kernel wrote.
    #[inline]
    pub fn of(scan: &Scan, record: Record) -> Option<Self> {
        match record.header.kind {
            kind::SAMPLE => Some(Hit::parse(scan, record)?.stamp),
            kind::ATTR.. => None,
            _ => Self::in_trailer(scan, record),
        }
    }

    /// With the thread that a notice is about, which for a fork is not the one that wrote it.
    pub fn of_subject(self, Record { header, mut body, .. }: Record) -> Option<Self> {
        if !matches!(header.kind, kind::FORK | kind::EXIT) {
            return Some(self);
        }
        let (pid, _parent, tid) = (body.i32()?, body.i32()?, body.i32()?);
        Some(Self { pid, tid, ..self })
    }

    fn in_trailer(Scan { attrs, endian, .. }: &Scan, record: Record) -> Option<Self> {
        let mut words = record.body.rest().as_rchunks::<8>().1;
        let mut attr = attrs.list().first()?;
        if attr.has(field::IDENTIFIER) {
            let id = endian.u64(*words.split_off_last()?);
            attr = &attrs.list()[attrs.index_of_id(id).unwrap_or(0)];
        }
        let mut take = |field| {
            let word = if attr.has(field) { words.split_off_last()? } else { &[0xff; 8] };
            Some(endian.cursor(word))
        };
        let cpu = take(field::CPU)?.i32()?;
        take(field::STREAM_ID).and(take(field::ID))?;
        let (time, mut task) = (take(field::TIME)?.u64()?, take(field::TID)?);
        Some(Self { time, pid: task.i32()?, tid: task.i32()?, cpu })
    }
}

const RECENT_IDS: usize = 64;

/// What ordering needs of a sample.
pub struct Glance {
    pub event: usize,
    pub pid: i32,
    pub tid: i32,
    pub time: u64,
}

/// Reads a [`Glance`] at fixed offsets, several times faster than a sample is parsed.
pub struct Glancer<'a> {
    pub scan: &'a Scan,
    /// The word with the id, if there are events to tell apart.
    id_at: Option<usize>,
    /// For each event, the word with the thread. The time follows it.
    thread_at: Vec<usize>,
    /// Caches the event for each id.
    recent: [Cell<(u64, Option<usize>)>; RECENT_IDS],
}

impl<'a> Glancer<'a> {
    pub fn new(scan: &'a Scan) -> Self {
        let attrs = scan.attrs.list();
        let id_at = attrs.first().filter(|_| attrs.len() > 1).and_then(|first| match () {
            () if first.has(field::IDENTIFIER) => Some(0),
            () => first
                .has(field::ID)
                .then(|| first.words(field::IP | field::TID | field::TIME | field::ADDR)),
        });
        let thread_at =
            attrs.iter().map(|attr| attr.words(field::IDENTIFIER | field::IP)).collect();
        let recent = std::array::from_fn(|_| Cell::new((0, scan.attrs.index_of_id(0))));
        Self { scan, id_at, thread_at, recent }
    }

    #[inline(always)]
    pub fn glance(&self, sample: &[u8]) -> Option<Glance> {
        let (Scan { attrs, endian, .. }, words) =
            (self.scan, sample.get(RecordHeader::SIZE..)?.as_chunks().0);
        let event = match self.id_at {
            Some(at) => {
                let id = endian.u64(*words.get(at)?);
                let slot = &self.recent[id as usize % RECENT_IDS];
                if slot.get().0 != id {
                    slot.set((id, attrs.index_of_id(id)));
                }
                slot.get().1?
            }
            None => 0,
        };
        let [thread, time] = words.get(self.thread_at[event]..)?.first_chunk()?;
        let mut thread = endian.cursor(thread);
        Some(Glance { event, pid: thread.i32()?, tid: thread.i32()?, time: endian.u64(*time) })
    }
}

pub fn read(scan: &Scan, chunk: &Chunk, buffer: &mut Vec<u8>) -> io::Result<()> {
    buffer.resize((chunk.range.end - chunk.range.start) as usize, 0);
    scan.blobs[chunk.blob].fill(chunk.range.start, buffer)
}

/// Calls `visit` with the kind, offset and bytes of each of a chunk's records.
///
/// These stay in registers, where moving a [`Record`] about would take most of the time.
#[inline(always)]
pub fn for_each<'a>(scan: &Scan, chunk: &'a [u8], mut visit: impl FnMut(u32, usize, &'a [u8])) {
    let mut offset = 0;
    while let Some(header) = RecordHeader::parse(scan.endian, &chunk[offset..])
        && let Some(bytes) = chunk.get(offset..offset + usize::from(header.size))
        && bytes.len() >= RecordHeader::SIZE
    {
        visit(header.kind, offset, bytes);
        offset += bytes.len();
    }
}

/// The record that these bytes begin with.
#[inline(always)]
pub fn parse<'a>(scan: &Scan, bytes: &'a [u8]) -> Option<Record<'a>> {
    let header = RecordHeader::parse(scan.endian, bytes)?;
    let body = bytes.get(RecordHeader::SIZE..header.size.into())?;
    Some(Record { header, body: scan.endian.cursor(body), offset: 0 })
}
