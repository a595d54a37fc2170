//! Reads the few fields that the recorder itself needs from its own records.

use kernray_formats::perf::abi::{field, kind, read};
use kernray_formats::perf::write::{RawRecord, RecordedEvent};
use rustc_hash::FxHashMap;

/// The attributes of the recording's events.
#[derive(Clone)]
pub struct SampleParser {
    /// Those of the only event, whose samples carry no id.
    only: Option<Attr>,
    by_id: FxHashMap<u64, Attr>,
}

#[derive(Clone, Copy)]
struct Attr {
    flags: u64,
    fields: u64,
    read_format: u64,
}

pub struct Sample<'a> {
    /// Those of its event.
    pub flags: u64,
    pub pid: i32,
    pub has_copied_stack: bool,
    ip: &'a [u8; 8],
    callchain: &'a [[u8; 8]],
}

impl SampleParser {
    pub fn new(events: &[RecordedEvent]) -> Self {
        let attr = |RecordedEvent { attr, .. }: &RecordedEvent| Attr {
            flags: attr.flags,
            fields: attr.fields,
            read_format: attr.read_format,
        };
        let ids = events.iter().flat_map(|event| event.ids.iter().map(|&id| (id, attr(event))));
        Self {
            only: if let [event] = events { Some(attr(event)) } else { None },
            by_id: ids.collect(),
        }
    }

    pub fn parse<'a>(&self, sample: RawRecord<'a>) -> Option<Sample<'a>> {
        let (Attr { flags, fields, read_format }, body) =
            match (self.only, sample.bytes.as_chunks().0) {
                (Some(attr), [_header, body @ ..]) => (attr, body),
                (None, [_header, id, body @ ..]) => {
                    (*self.by_id.get(&u64::from_ne_bytes(*id))?, body)
                }
                _ => return None,
            };
        let [ip, task, _time, rest @ ..] = body else { return None };
        let words = |bits: u64| bits.count_ones() as usize;
        let mut rest = rest.get(words(fields & (field::ADDR | field::CPU | field::PERIOD))..)?;
        if fields & field::READ != 0 {
            let is_group = read_format & read::GROUP != 0;
            let counters = if is_group { u64::from_ne_bytes(*rest.split_off_first()?) } else { 1 };
            let each = 1 + words(read_format & (read::ID | read::LOST));
            rest = rest.get(usize::try_from(counters).ok()? * each..)?;
        }
        let callchain = match rest {
            [len, chain @ ..] if fields & field::CALLCHAIN != 0 => {
                chain.get(..usize::try_from(u64::from_ne_bytes(*len)).ok()?)?
            }
            _ => &[],
        };
        let pid = i32::from_ne_bytes(*task.first_chunk()?);
        let has_copied_stack = fields & field::STACK_USER != 0;
        Some(Sample { flags, pid, has_copied_stack, ip, callchain })
    }

    pub fn time(&self, record: RawRecord) -> Option<u64> {
        Some(self.thread_and_time(record)?.1)
    }

    /// Of any record from the kernel. All but samples end in these, the CPU and any id.
    pub fn thread_and_time(&self, record: RawRecord) -> Option<(i32, u64)> {
        let (words, ids) = (record.bytes.as_chunks().0, usize::from(self.only.is_none()));
        let at =
            if record.kind == kind::SAMPLE { 2 + ids } else { words.len().checked_sub(3 + ids)? };
        let [task, time] = words.get(at..)?.first_chunk()?;
        Some((i32::from_ne_bytes(*task.last_chunk()?), u64::from_ne_bytes(*time)))
    }
}

impl Sample<'_> {
    /// The sampled address and those of its callers, among the call chain's markers.
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        [self.ip].into_iter().chain(self.callchain).map(|&word| u64::from_ne_bytes(word))
    }
}
