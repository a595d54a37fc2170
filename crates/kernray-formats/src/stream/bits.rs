//! Reads the fields of a frame's body.

use std::mem::take;

use super::swar::{LANES, TOP_BITS, odd_bytes};
use super::wire::Identity;

/// So many bytes are unpacked at once, and the others on demand. Most samples' addresses lie in them.
const HEAD: usize = 32;
/// So many bits lie in one word, wherever in a byte they begin.
const MAX_LOAD: u32 = 56;

/// Past the body's end every bit is zero.
pub struct Bits<'a> {
    /// What is not yet unpacked.
    body: &'a [u8],
    /// `length` bits, and then zeros.
    unpacked: &'a mut [u8],
    length: usize,
    position: usize,
}

impl<'a> Bits<'a> {
    #[inline(always)]
    pub fn new(body: &'a [u8], scratch: &'a mut Vec<u8>) -> Self {
        if scratch.len() < body.len() + 8 {
            scratch.resize(body.len() + 8, 0);
        }
        let (head, body) = body.split_at(body.len().min(HEAD));
        Self { body, length: unpack(head, scratch, 0), unpacked: scratch, position: 0 }
    }

    #[inline(always)]
    fn unpack_rest(&mut self) {
        if !self.body.is_empty() {
            self.length = unpack(take(&mut self.body), self.unpacked, self.length);
        }
    }

    #[inline(always)]
    pub fn skip(&mut self, width: usize) {
        self.position += width;
        if self.position > self.length {
            self.unpack_rest();
            self.position = self.position.min(self.length);
        }
    }

    #[inline(always)]
    pub fn take(&mut self, width: u32) -> u64 {
        if width <= MAX_LOAD {
            self.load(width)
        } else {
            self.load(32) | self.load(width - 32) << 32
        }
    }

    #[inline(always)]
    fn load(&mut self, width: u32) -> u64 {
        let start = self.position;
        self.skip(width as usize);
        let bytes = self.unpacked[start / 8..start / 8 + 8].try_into().unwrap_or_default();
        u64::from_le_bytes(bytes) >> (start % 8) & !(u64::MAX << width)
    }

    #[inline(always)]
    pub fn flag(&mut self) -> bool {
        self.take(1) != 0
    }

    #[inline(always)]
    pub fn number(&mut self) -> u64 {
        match self.take(4) as u32 {
            15 => self.take(64),
            nibbles => self.load(nibbles * 4),
        }
    }

    /// `None` if it is too large for its field.
    #[inline(always)]
    pub fn small<T: TryFrom<u64>>(&mut self) -> Option<T> {
        self.number().try_into().ok()
    }

    #[inline(always)]
    pub fn address(&mut self) -> u64 {
        let complement = if self.flag() { u64::MAX } else { 0 };
        self.number() ^ complement
    }

    pub fn time(&mut self) -> Option<u64> {
        self.flag().then_some(self.number())
    }

    /// Whether only zeros are left, as where a writer has left out the last fields.
    #[inline(always)]
    pub fn is_spent(&mut self) -> bool {
        self.unpack_rest();
        let start = self.position;
        let is_spent = self.length - start <= MAX_LOAD as usize && self.load(MAX_LOAD) == 0;
        self.position = start;
        is_spent
    }

    /// The length of a list, unless that is more than the frame could hold.
    #[inline(always)]
    pub fn length(&mut self) -> Option<usize> {
        self.unpack_rest();
        self.small().filter(|&length| length <= (self.length - self.position) / 6 + 1)
    }

    #[inline(always)]
    pub fn bytes<'b>(&mut self, buffer: &'b mut Vec<u8>) -> Option<&'b [u8]> {
        let length = self.length()?;
        buffer.resize(length, 0);
        let (words, rest) = buffer.as_chunks_mut();
        words.fill_with(|| self.take(64).to_le_bytes());
        rest.fill_with(|| self.take(8) as u8);
        Some(buffer)
    }

    pub fn identity<'b>(&mut self, buffer: &'b mut Vec<u8>) -> Option<Identity<'b>> {
        Some(match (self.number(), self.bytes(buffer)?) {
            (1, bytes) => Identity::BuildId(bytes),
            (2, bytes) => Identity::Hash(bytes),
            _ => Identity::None,
        })
    }

    pub fn text<'b>(&mut self, buffer: &'b mut String) -> Option<&'b str> {
        let mut bytes = take(buffer).into_bytes();
        self.bytes(&mut bytes)?;
        *buffer = String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        Some(buffer)
    }
}

/// Appends the bits of `body` to the first `length` bits of `out`, and returns the new length.
fn unpack(body: &[u8], out: &mut [u8], mut length: usize) -> usize {
    let mut open_byte = u64::from(out[length / 8]) & !(u64::MAX << (length % 8));
    let (words, rest) = body.as_chunks();
    for &word in words {
        append(u64::from_le_bytes(word), 8, out, &mut length, &mut open_byte);
    }
    if !rest.is_empty() {
        append(odd_bytes(body), rest.len(), out, &mut length, &mut open_byte);
    }
    out[length / 8..][..8].copy_from_slice(&open_byte.to_le_bytes());
    length
}

/// The same for `count` bytes in a word. `open_byte` has the bits that do not yet fill one.
#[inline(always)]
fn append(word: u64, count: usize, out: &mut [u8], length: &mut usize, open_byte: &mut u64) {
    let (bits, ends) = squeeze(word);
    let (joined, width) =
        (*open_byte | bits << (*length % 8), (ends >> (8 * count - 8)) as usize & 63);
    out[*length / 8..][..8].copy_from_slice(&joined.to_le_bytes());
    *open_byte = joined >> ((*length % 8 + width) & !7);
    *length += width;
}

/// Joins the 6 or 7 bits of each of eight bytes. Returns them, and in each byte where its own end.
#[inline(always)]
fn squeeze(word: u64) -> (u64, u64) {
    const EVEN: u64 = 0x00ff_00ff_00ff_00ff;
    let symbols = word & !TOP_BITS;
    // 1 in each byte whose low 6 bits are 60 or more, and so has no seventh.
    let is_short = ((symbols & (60 * LANES)) + 4 * LANES) >> 6 & LANES;
    let ends = (7 * LANES - is_short).wrapping_mul(LANES);
    // An odd byte moves up by 6, and is doubled where the even one below it has 7 bits.
    let (even, odd) = (symbols & EVEN, symbols >> 8 & EVEN);
    let pairs = even | (odd + (odd & !(is_short * 0xff))) << 6;
    let pair = |index: usize| pairs >> (16 * index) & 0xffff;
    let placed = |index: usize| pair(index) << (ends >> (16 * index - 8) & 63);
    (pair(0) | placed(1) | placed(2) | placed(3), ends)
}
