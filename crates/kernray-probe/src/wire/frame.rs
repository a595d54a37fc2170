//! Turns bits into a frame whose every byte has its top bit set, so that ASCII text may come
//! between any two of them and no line discipline has a reason to touch them.

use super::Kind;

/// Neither marker occurs inside a frame, nor anywhere in UTF-8.
pub const START: u8 = 0xfc;
pub const END: u8 = 0xfd;

pub const CRC_START: u16 = 0xffff;

/// Takes the bytes of a frame.
pub type Out<'a> = &'a mut dyn FnMut(u8);

/// One more byte of CRC-16/IBM-3740 (polynomial 0x1021), without a table.
#[inline]
pub const fn crc(crc: u16, byte: u8) -> u16 {
    let x = (crc >> 8) ^ byte as u16;
    let x = x ^ (x >> 4);
    (crc << 8) ^ (x << 12) ^ (x << 5) ^ x
}

/// The bytes that stand before [`END`].
#[inline]
pub const fn check_bytes(crc: u16) -> [u8; 3] {
    [0x80 | (crc & 63) as u8, 0x80 | (crc >> 6 & 63) as u8, 0x80 | (crc >> 12) as u8]
}

/// How many of these bits go into one byte: 7, or 6 where a seventh could make 0xfc or more.
#[inline]
pub const fn symbol_bits(bits: u32) -> u32 {
    if bits & 63 >= 60 { 6 } else { 7 }
}

pub struct Frame<'a> {
    out: Out<'a>,
    /// Bits that do not yet fill a byte, and how many they are.
    pending: u32,
    count: u32,
    crc: u16,
}

impl<'a> Frame<'a> {
    pub fn start(out: Out<'a>, kind: Kind) -> Self {
        out(START);
        Self { out, pending: kind as u32, count: 4, crc: CRC_START }
    }

    fn emit(&mut self) {
        let bits = symbol_bits(self.pending);
        let byte = 0x80 | (self.pending & ((1 << bits) - 1)) as u8;
        self.pending >>= bits;
        self.count = self.count.saturating_sub(bits);
        self.crc = crc(self.crc, byte);
        (self.out)(byte);
    }

    /// The low `width` bits of a value, the lowest first.
    pub fn bits(&mut self, mut value: u64, mut width: u32) {
        while width > 0 {
            let step = width.min(16);
            self.pending |= (value as u32 & ((1 << step) - 1)) << self.count;
            self.count += step;
            while self.count >= 7 {
                self.emit();
            }
            value >>= 16;
            width -= step;
        }
    }

    pub fn flag(&mut self, flag: bool) {
        self.bits(flag.into(), 1);
    }

    /// A count of nibbles, where 15 stands for 16, and then the nibbles.
    pub fn number(&mut self, value: u64) {
        let nibbles = width_of(value).div_ceil(4).min(15);
        self.bits(nibbles.into(), 4);
        self.bits(value, if nibbles == 15 { 64 } else { nibbles * 4 });
    }

    /// A number that is short at both ends of the address space.
    pub fn address(&mut self, value: u64) {
        let is_high = value >> 63 != 0;
        self.flag(is_high);
        self.number(if is_high { !value } else { value });
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        for &byte in bytes {
            self.bits(byte.into(), 8);
        }
    }

    pub fn time(&mut self, time: Option<u64>) {
        self.flag(time.is_some());
        self.number(time.unwrap_or(0));
    }

    pub fn end(&mut self) {
        if self.count > 0 {
            self.emit();
        }
        for byte in check_bytes(self.crc) {
            (self.out)(byte);
        }
        (self.out)(END);
    }
}

/// How many bits a value needs.
pub(super) const fn width_of(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}
