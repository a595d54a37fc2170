//! A frame's CRC by slicing: 16 bytes a step, through tables that the probe has no room for.

use super::wire::{CRC_START, crc};

const STEP: usize = 16;

/// What a byte at each place in a step adds to the CRC at its end.
static TABLES: [[u16; 256]; STEP] = {
    let (mut tables, mut index) = ([[0; 256]; STEP], 0);
    while index < 256 * STEP {
        let (place, byte) = (index / 256, index % 256);
        tables[place][byte] = after_zeros(crc(0, byte as u8), STEP - 1 - place);
        index += 1;
    }
    tables
};

/// The CRC of so many zeros.
static OF_ZEROS: [u16; STEP + 1] = {
    let (mut sums, mut count) = ([0; STEP + 1], 0);
    while count <= STEP {
        sums[count] = after_zeros(CRC_START, count);
        count += 1;
    }
    sums
};

const fn after_zeros(sum: u16, count: usize) -> u16 {
    if count == 0 { sum } else { after_zeros(crc(sum, 0), count - 1) }
}

#[inline]
pub fn crc_of(bytes: &[u8]) -> u16 {
    let Some(&first) = bytes.first_chunk() else {
        return bytes.iter().copied().fold(CRC_START, crc);
    };
    // The odd bytes go first, in one step with leading zeros, which add nothing.
    let odd = (bytes.len() - 1) % STEP + 1;
    let first = u128::from_le_bytes(first) << (8 * (STEP - odd));
    let sum = OF_ZEROS[odd] ^ step(0, &first.to_le_bytes());
    bytes[odd..].as_chunks().0.iter().fold(sum, step)
}

#[inline(always)]
fn step(sum: u16, bytes: &[u8; STEP]) -> u16 {
    let term = |place: usize, byte: u8| TABLES[place][usize::from(bytes[place] ^ byte)];
    let [high, low] = sum.to_be_bytes();
    (2..STEP).fold(0, |sum, place| sum ^ term(place, 0)) ^ term(0, high) ^ term(1, low)
}
