//! Writes perf.data in this machine's byte order, for perf 6.1 and later to read too.

mod attr;
mod batch;
mod description;
mod file;
#[cfg(test)]
mod tests;

pub use self::attr::EventAttr;
pub use self::batch::{Batch, CodeMap, compress};
pub use self::description::{Description, Host, RecordedEvent};
pub use self::file::{Sink, Writer};

use super::cursor::Endian;
use super::record::RecordHeader;

/// Lays out the fields of a record or a section.
#[derive(Default)]
struct Fields(Vec<u8>);

impl Fields {
    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn u16(self, value: u16) -> Self {
        self.bytes(&value.to_ne_bytes())
    }

    fn u32(self, value: u32) -> Self {
        self.bytes(&value.to_ne_bytes())
    }

    fn i32(self, value: i32) -> Self {
        self.bytes(&value.to_ne_bytes())
    }

    fn u64(self, value: u64) -> Self {
        self.bytes(&value.to_ne_bytes())
    }

    fn words(self, values: &[u64]) -> Self {
        values.iter().copied().fold(self, Self::u64)
    }

    /// `bytes`, with zeros after them up to `len`.
    fn padded(mut self, bytes: &[u8], len: usize) -> Self {
        let end = self.0.len() + len;
        self.0.extend_from_slice(bytes);
        self.0.resize(end, 0);
        self
    }

    fn aligned(self, bytes: &[u8]) -> Self {
        self.padded(bytes, bytes.len().next_multiple_of(8))
    }

    fn c_string(self, text: &[u8]) -> Self {
        self.padded(text, (text.len() + 1).next_multiple_of(8))
    }

    fn sized_string(self, text: &str) -> Self {
        let len = (text.len() + 1).next_multiple_of(8);
        self.u32(len as u32).padded(text.as_bytes(), len)
    }

    /// Appends the fields as one record. `None` if they are too long for one.
    fn into_record(self, kind: u32, misc: u16, out: &mut Vec<u8>) -> Option<()> {
        let size = u16::try_from(RecordHeader::SIZE + self.0.len()).ok()?;
        out.extend(Self::default().u32(kind).u16(misc).u16(size).bytes(&self.0).0);
        Some(())
    }
}

/// A record in this machine's byte order.
#[derive(Clone, Copy)]
pub struct RawRecord<'a> {
    pub kind: u32,
    pub misc: u16,
    /// With the header.
    pub bytes: &'a [u8],
}

impl<'a> RawRecord<'a> {
    /// The record that `bytes` begin with, if it is whole.
    #[inline]
    pub fn first(bytes: &'a [u8]) -> Option<Self> {
        let endian = if cfg!(target_endian = "big") { Endian::Big } else { Endian::Little };
        let RecordHeader { kind, misc, size } = RecordHeader::parse(endian, bytes)?;
        Some(Self { kind, misc, bytes: bytes.get(..RecordHeader::SIZE.max(size.into()))? })
    }

    /// The whole records at the start of `bytes`.
    pub fn split(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            Self::first(bytes).inspect(|it| bytes = &bytes[it.bytes.len()..])
        })
    }

    /// The body's 64-bit word of this index.
    #[inline]
    pub fn word(&self, index: usize) -> Option<[u8; 8]> {
        self.bytes.as_chunks().0.get(index + 1).copied()
    }
}
