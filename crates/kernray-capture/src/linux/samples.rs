//! Reads the few fields that the recorder itself needs from its own records.

use kernray_formats::perf::abi::{field, kind};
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
}

pub struct Sample<'a> {
    /// Those of its event.
    pub flags: u64,
    pub pid: i32,
    pub has_copied_stack: bool,
    time: u64,
    ip: &'a [u8; 8],
    callchain: &'a [[u8; 8]],
}

impl SampleParser {
    pub fn new(events: &[RecordedEvent]) -> Self {
        let attr = |it: &RecordedEvent| Attr { flags: it.attr.flags, fields: it.attr.fields };
        let ids = events.iter().flat_map(|event| event.ids.iter().map(|&id| (id, attr(event))));
        Self {
            only: if let [event] = events { Some(attr(event)) } else { None },
            by_id: ids.collect(),
        }
    }

    pub fn parse<'a>(&self, sample: RawRecord<'a>) -> Option<Sample<'a>> {
        let (Attr { flags, fields }, body) = match (self.only, sample.bytes.as_chunks().0) {
            (Some(attr), [_header, body @ ..]) => (attr, body),
            (None, [_header, id, body @ ..]) => (*self.by_id.get(&u64::from_ne_bytes(*id))?, body),
            _ => return None,
        };
        let [ip, task, time, _cpu, rest @ ..] = body else { return None };
        let callchain = match rest.get(usize::from(fields & field::PERIOD != 0)..)? {
            [len, chain @ ..] if fields & field::CALLCHAIN != 0 => {
                chain.get(..usize::try_from(u64::from_ne_bytes(*len)).ok()?)?
            }
            _ => &[],
        };
        let (pid, time) = (i32::from_ne_bytes(*task.first_chunk()?), u64::from_ne_bytes(*time));
        let has_copied_stack = fields & field::STACK_USER != 0;
        Some(Sample { flags, pid, has_copied_stack, time, ip, callchain })
    }

    /// Of any record from the kernel. All but samples end in the time, the CPU and any id.
    pub fn time(&self, record: RawRecord) -> Option<u64> {
        if record.kind == kind::SAMPLE {
            return Some(self.parse(record)?.time);
        }
        let from_end = 1 + usize::from(self.only.is_none());
        record.bytes.as_chunks().0.iter().nth_back(from_end).copied().map(u64::from_ne_bytes)
    }
}

impl Sample<'_> {
    /// The sampled address and those of its callers, among the call chain's markers.
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        [self.ip].into_iter().chain(self.callchain).map(|&word| u64::from_ne_bytes(word))
    }
}
