//! A member's place in its structure, and how to read it.

use kernray_model::RuntimeAddress;
use kernray_model::unwind::Memory;

/// No name that a kernel keeps in an array is longer.
const LONGEST_TEXT: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    /// In bytes, from the start of the structure.
    pub offset: u64,
    /// Of a bit field, the bytes that it touches.
    pub size: u64,
    /// A bit field's lowest bit in those bytes, and its width.
    bits: Option<(u8, u8)>,
    is_big_endian: bool,
}

impl Field {
    pub(super) fn whole(size: u64, is_big_endian: bool) -> Self {
        Self { offset: 0, size, bits: None, is_big_endian }
    }

    /// `bits` is 0 unless it is a bit field.
    pub(super) fn new(bit_offset: u64, size: u64, bits: u64, is_big_endian: bool) -> Option<Self> {
        let whole = Self { offset: bit_offset / 8, ..Self::whole(size, is_big_endian) };
        if bits == 0 {
            return Some(whole);
        }
        let end = bits.checked_add(bit_offset % 8).filter(|&end| end <= 64)?;
        let size = end.div_ceil(8);
        let lowest = if is_big_endian { 8 * size - end } else { bit_offset % 8 };
        Some(Self { size, bits: Some((lowest as u8, bits as u8)), ..whole })
    }

    /// Its address in the structure at `base`.
    pub fn at(self, base: u64) -> u64 {
        base.wrapping_add(self.offset)
    }

    /// A number or pointer in the structure at `base`, zero-extended.
    pub fn read(self, memory: &mut dyn Memory, base: u64) -> Option<u64> {
        let mut buffer = [0; 8];
        let bytes = buffer.get_mut(..usize::try_from(self.size).ok()?)?;
        memory.read(RuntimeAddress(self.at(base)), bytes).ok()?;
        self.number(bytes)
    }

    /// The same, from a copy of the structure.
    pub fn get(self, structure: &[u8]) -> Option<u64> {
        self.number(self.bytes(structure)?)
    }

    /// Its part of a copy of the structure.
    pub fn bytes(self, structure: &[u8]) -> Option<&[u8]> {
        structure.get(usize::try_from(self.offset).ok()?..)?.get(..usize::try_from(self.size).ok()?)
    }

    /// One element of an array, given their size.
    pub fn element(self, index: u64, size: u64) -> Option<Self> {
        let distance = index.checked_mul(size).filter(|&it| it < self.size)?;
        Some(Self { offset: self.offset.wrapping_add(distance), size, ..self })
    }

    /// The string in an array of characters. `None` unless it ends there and is printable.
    pub fn text(self, memory: &mut dyn Memory, base: u64) -> Option<String> {
        let mut bytes = vec![0; self.size.min(LONGEST_TEXT) as usize];
        memory.read(RuntimeAddress(self.at(base)), &mut bytes).ok()?;
        printable(&bytes[..memchr::memchr(0, &bytes)?])
    }

    /// A value that was read from it, taken as signed.
    pub fn sign_extend(self, value: u64) -> i64 {
        let above = 64 - self.bits.map_or(8 * self.size.clamp(1, 8) as u8, |(_, width)| width);
        (value as i64) << above >> above
    }

    fn number(self, bytes: &[u8]) -> Option<u64> {
        let mut word = [0; 8];
        let part = word.get_mut(..bytes.len())?;
        part.copy_from_slice(bytes);
        if self.is_big_endian {
            part.reverse();
        }
        let (lowest, width) = self.bits.unwrap_or((0, 64));
        Some(u64::from_le_bytes(word) >> lowest & u64::MAX >> (64 - width))
    }
}

/// Kernels cut names to length, even within a character, so only the last may be broken.
pub fn printable(bytes: &[u8]) -> Option<String> {
    let text = match str::from_utf8(bytes) {
        Err(error) if error.error_len().is_none() => str::from_utf8(&bytes[..error.valid_up_to()]),
        text => text,
    };
    text.ok().filter(|text| !text.contains(char::is_control)).map(String::from)
}
