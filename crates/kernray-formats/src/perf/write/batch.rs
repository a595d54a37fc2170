//! The records that a recorder synthesises, beside those that the kernel gives it.

use std::io::{self, Read};
use std::ops::Range;

use kernray_model::BuildId;

use super::Fields;
use crate::bundle::Label;
use crate::perf::abi::{kind, misc};
use crate::perf::extra::{Item, Part, SIGNATURE, VERSION};

const MAX_PART: usize = 60 << 10;
/// perf 7 warns of an `EVENT_TYPE` record of under 80 bytes.
const MIN_PART: usize = 56;

/// Records that are written together.
#[derive(Clone)]
pub struct Batch {
    /// The kernel's records, and synthesised ones of the same kinds.
    pub records: Vec<u8>,
    /// kernray's own records, which come first and are never compressed.
    pub extras: Vec<u8>,
    /// The recording has several events, so each record ends in the id of one.
    has_ids: bool,
}

/// A piece of code in a process or a kernel.
pub struct CodeMap<'a> {
    pub cpumode: u16,
    /// -1 for the host's kernel.
    pub pid: i32,
    /// 0 for what was there from the start.
    pub time: u64,
    pub range: Range<u64>,
    pub offset: u64,
    pub path: &'a [u8],
    pub inode: u64,
    pub build_id: Option<BuildId>,
}

impl<'a> CodeMap<'a> {
    pub fn in_kernel(path: &'a str, range: Range<u64>, build_id: Option<BuildId>) -> Self {
        let (cpumode, path) = (misc::KERNEL, path.as_bytes());
        Self { cpumode, pid: -1, time: 0, range, offset: 0, path, inode: 0, build_id }
    }
}

impl Batch {
    pub(super) fn new(has_ids: bool) -> Self {
        Self { records: Vec::new(), extras: Vec::new(), has_ids }
    }

    pub fn clear(&mut self) {
        self.records.clear();
        self.extras.clear();
    }

    pub fn map(&mut self, map: &CodeMap) {
        const READ_EXECUTE: u32 = 5;
        self.mmap2(map, 0, READ_EXECUTE);
    }

    /// A range that is not executable. perf finds a program's unwinding tables through those.
    pub fn data_map(&mut self, map: &CodeMap) {
        const READ: u32 = 1;
        self.mmap2(map, misc::MMAP_DATA, READ);
    }

    fn mmap2(&mut self, map: &CodeMap, misc: u16, protection: u32) {
        const PRIVATE: u32 = 2;
        let &CodeMap { pid, time, ref range, offset, inode, .. } = map;
        let len = range.end.saturating_sub(range.start);
        let start = Fields::default().i32(pid).i32(pid).words(&[range.start, len, offset]);
        let (fields, flags) = match &map.build_id {
            Some(id) => {
                let start = start.padded(&[id.bytes().len() as u8], 4);
                (start.padded(id.bytes(), 20), misc::MMAP_BUILD_ID)
            }
            None => (start.words(&[0, inode, 0]), 0),
        };
        let fields = fields.u32(protection).u32(PRIVATE).c_string(map.path);
        self.add(kind::MMAP2, map.cpumode | misc | flags, fields, time, 0);
    }

    /// Names a thread that was running before the recording began.
    pub fn comm(&mut self, pid: i32, tid: i32, name: &[u8]) {
        self.add(kind::COMM, 0, Fields::default().i32(pid).i32(tid).c_string(name), 0, 0);
    }

    /// The total that the kernel dropped of the event with this id.
    pub fn lost_samples(&mut self, id: u64, count: u64) {
        self.add(kind::LOST_SAMPLES, 0, Fields::default().u64(count), 0, id);
    }

    /// Tells perf that it has seen all that happened before the end of the round before.
    pub fn finish_round(&mut self) {
        Fields::default().into_record(kind::FINISHED_ROUND, 0, &mut self.records);
    }

    fn add(&mut self, record_kind: u32, misc: u16, fields: Fields, time: u64, id: u64) {
        let trailer = [0, time, 0, id];
        let fields = fields.words(&trailer[..3 + usize::from(self.has_ids)]);
        fields.into_record(record_kind, misc, &mut self.records);
    }

    /// Saves a symbol file, best after [`compress`].
    pub fn file(&mut self, label: Label, contents: &[u8]) {
        self.data(contents);
        self.item(&Item::File { size: contents.len() as u64, label });
    }

    pub fn guest(&mut self, pid: i32, name: String) {
        self.item(&Item::Guest { pid, name });
    }

    /// For the next item to describe.
    pub(super) fn data(&mut self, data: &[u8]) {
        data.chunks(MAX_PART).for_each(|piece| self.extra(Part::Data, piece));
    }

    pub(super) fn item(&mut self, item: &Item) {
        self.extra(Part::Item, &serde_json::to_vec(item).unwrap_or_default());
    }

    fn extra(&mut self, part: Part, bytes: &[u8]) {
        let head = Fields::default().bytes(SIGNATURE).u16(VERSION).u16(part as u16);
        let room = bytes.len().next_multiple_of(8).max(MIN_PART);
        let fields = head.u32(bytes.len() as u32).padded(bytes, room);
        fields.into_record(kind::EVENT_TYPE, 0, &mut self.extras);
    }
}

/// Quickly, since a recording waits for it.
pub fn compress(mut contents: impl Read, len: u64) -> io::Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
    encoder.include_checksum(true)?;
    encoder.set_pledged_src_size(Some(len))?;
    io::copy(&mut contents, &mut encoder)?;
    encoder.finish()
}
