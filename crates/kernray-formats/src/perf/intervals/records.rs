//! The records that pairing reads: samples, and the kernel's notices of switches, forks and losses.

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
    pub event: usize,
    pub attr: &'a Attr,
    pub raw: RawSample<'a>,
}

impl<'a> Hit<'a> {
    #[inline(always)]
    pub fn parse(scan: &'a Scan, Record { header, body, .. }: Record<'a>) -> Option<Self> {
        let event = scan.attrs.index_of_sample(body)?;
        let attr = &scan.attrs.list()[event];
        let raw = RawSample::parse(attr, body)?;
        let stamp = Stamp { time: raw.time?, pid: raw.pid, tid: raw.tid, cpu: raw.cpu };
        Some(Self { stamp, header, event, attr, raw })
    }

    /// A tracepoint's fields.
    #[inline]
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

pub fn read(scan: &Scan, chunk: &Chunk, buffer: &mut Vec<u8>) -> io::Result<()> {
    buffer.resize((chunk.range.end - chunk.range.start) as usize, 0);
    scan.blobs[chunk.blob].fill(chunk.range.start, buffer)
}

/// The record at an offset in a chunk.
#[inline]
pub fn at<'a>(scan: &Scan, chunk: &'a [u8], offset: usize) -> Option<Record<'a>> {
    let header = RecordHeader::parse(scan.endian, chunk.get(offset..)?)?;
    let body = chunk.get(offset + RecordHeader::SIZE..offset + usize::from(header.size))?;
    Some(Record { header, body: scan.endian.cursor(body), offset: offset as u64 })
}

/// A chunk's records, with their offsets in it.
pub fn split<'a>(scan: &Scan, chunk: &'a [u8]) -> impl Iterator<Item = Record<'a>> {
    std::iter::successors(at(scan, chunk, 0), |last| at(scan, chunk, last.end() as usize))
}
