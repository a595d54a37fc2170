//! Scans eight bytes at a time in one word (SIMD within a register).

/// Times a byte, that byte in every lane.
pub const LANES: u64 = u64::from_le_bytes([1; 8]);
pub const TOP_BITS: u64 = 0x80 * LANES;

/// How many bytes come before the first in which `stops` sets the top bit.
#[inline(always)]
pub fn run_length(bytes: &[u8], stops: impl Fn(u64) -> u64) -> usize {
    let (words, rest) = bytes.as_chunks();
    for (index, &word) in words.iter().enumerate() {
        if let found @ 1.. = stops(u64::from_le_bytes(word)) & TOP_BITS {
            return 8 * index + found.trailing_zeros() as usize / 8;
        }
    }
    let found = stops(odd_bytes(bytes)) & TOP_BITS;
    8 * words.len() + rest.len().min(found.trailing_zeros() as usize / 8)
}

/// Those after the last whole word, and then zeros.
#[inline(always)]
pub fn odd_bytes(bytes: &[u8]) -> u64 {
    match bytes.last_chunk() {
        Some(&last) => u64::from_le_bytes(last) >> 8 >> (56 - 8 * (bytes.len() % 8)),
        None => bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// Sets the top bit of each byte whose other seven are at least `least`.
#[inline(always)]
pub fn at_least(word: u64, least: u8) -> u64 {
    (word & !TOP_BITS) + u64::from(0x80 - (least & 0x7f)) * LANES
}
