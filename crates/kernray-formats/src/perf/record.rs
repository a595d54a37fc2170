//! One record: its header, and whether a header can be believed.

use super::abi::{kind, misc};
use super::cursor::{Cursor, Endian};
use super::simpleperf;

#[derive(Clone, Copy, Debug)]
pub struct RecordHeader {
    pub kind: u32,
    pub misc: u16,
    /// With the header itself.
    pub size: u16,
}

impl RecordHeader {
    pub const SIZE: usize = 8;

    #[inline]
    pub fn parse(endian: Endian, bytes: &[u8]) -> Option<Self> {
        let mut cursor = endian.cursor(bytes.get(..Self::SIZE)?);
        Some(Self { kind: cursor.u32()?, misc: cursor.u16()?, size: cursor.u16()? })
    }

    pub fn cpumode(self) -> u16 {
        self.misc & misc::CPUMODE
    }

    pub fn is_guest(self) -> bool {
        matches!(self.cpumode(), misc::GUEST_KERNEL | misc::GUEST_USER)
    }

    /// Whether this is a header that perf is known to write. Few other bytes look like one.
    #[inline]
    pub fn is_known(self) -> bool {
        match self.kind {
            kind::MMAP..=kind::CALLCHAIN_DEFERRED => self.size >= 8 && self.size.is_multiple_of(8),
            kind::FINISHED_ROUND | kind::FINISHED_INIT => self.size == 8,
            kind::ATTR..=kind::COMPRESSED2 => self.size > 8,
            simpleperf::kind::KALLSYMS..=simpleperf::kind::LAST => self.size >= 8,
            _ => false,
        }
    }

    /// How many bytes follow the record outside its size.
    #[inline]
    pub fn trailing(self, mut body: Cursor) -> u64 {
        match self.kind {
            // simpleperf once had the data inside this record.
            kind::TRACING_DATA if self.size <= 16 => body.u32().map_or(0, u64::from),
            kind::AUXTRACE => body.u64().unwrap_or(0),
            _ => 0,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub header: RecordHeader,
    pub body: Cursor<'a>,
    /// Of the header.
    pub offset: u64,
}

impl Record<'_> {
    pub fn end(&self) -> u64 {
        self.offset + u64::from(self.header.size)
    }
}
