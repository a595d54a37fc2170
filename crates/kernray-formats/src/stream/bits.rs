use super::wire::{Identity, symbol_bits};

/// Reads the fields of a frame's body. Past its end every bit is zero.
pub struct Bits<'a> {
    body: &'a [u8],
    pending: u128,
    count: u32,
}

impl<'a> Bits<'a> {
    pub fn new(body: &'a [u8]) -> Self {
        Self { body, pending: 0, count: 0 }
    }

    #[inline]
    pub fn take(&mut self, width: u32) -> u64 {
        while self.count < width
            && let [byte, rest @ ..] = self.body
        {
            let symbol = u32::from(byte & 0x7f);
            self.pending |= u128::from(symbol) << self.count;
            self.count += symbol_bits(symbol);
            self.body = rest;
        }
        let value = self.pending & ((1 << width) - 1);
        self.pending >>= width;
        self.count = self.count.saturating_sub(width);
        value as u64
    }

    pub fn flag(&mut self) -> bool {
        self.take(1) != 0
    }

    #[inline]
    pub fn number(&mut self) -> u64 {
        let nibbles = self.take(4) as u32;
        self.take(if nibbles == 15 { 64 } else { nibbles * 4 })
    }

    /// `None` if it is too large for its field.
    pub fn small<T: TryFrom<u64>>(&mut self) -> Option<T> {
        self.number().try_into().ok()
    }

    pub fn address(&mut self) -> u64 {
        if self.flag() { !self.number() } else { self.number() }
    }

    pub fn time(&mut self) -> Option<u64> {
        self.flag().then_some(self.number())
    }

    /// The length of a list, unless that is more than the frame could hold.
    pub fn length(&mut self) -> Option<usize> {
        self.small().filter(|&length| length <= self.body.len() + 1)
    }

    pub fn bytes<'b>(&mut self, buffer: &'b mut Vec<u8>) -> Option<&'b [u8]> {
        let length = self.length()?;
        buffer.clear();
        buffer.extend((0..length).map(|_| self.take(8) as u8));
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
        *buffer = String::from_utf8_lossy(self.bytes(&mut Vec::new())?).into_owned();
        Some(buffer)
    }
}
