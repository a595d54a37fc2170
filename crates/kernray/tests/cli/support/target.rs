//! Kinds of machine, and bytes as each one writes them.

#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub uname: &'static str,
    pub elf_machine: u16,
    pub is_64_bit: bool,
    pub is_big_endian: bool,
}

pub const X86_64: Target =
    Target { uname: "x86_64", elf_machine: 62, is_64_bit: true, is_big_endian: false };
pub const I386: Target = Target { uname: "i686", elf_machine: 3, is_64_bit: false, ..X86_64 };
pub const ARM: Target = Target { uname: "armv7l", elf_machine: 40, ..I386 };
pub const ARM64: Target = Target { uname: "aarch64", elf_machine: 183, ..X86_64 };
pub const PPC64: Target = Target { uname: "ppc64", elf_machine: 21, is_big_endian: true, ..X86_64 };

impl Target {
    pub fn bytes(self) -> Bytes {
        Bytes { target: self, data: Vec::new() }
    }
}

#[must_use]
pub struct Bytes {
    target: Target,
    pub data: Vec<u8>,
}

impl Bytes {
    pub fn len(&self) -> u64 {
        self.data.len() as u64
    }

    pub fn raw(mut self, bytes: &[u8]) -> Self {
        self.data.extend(bytes);
        self
    }

    pub fn u16(self, value: u16) -> Self {
        self.number(value.into(), 2)
    }

    pub fn u32(self, value: u32) -> Self {
        self.number(value.into(), 4)
    }

    pub fn u64(self, value: u64) -> Self {
        self.number(value, 8)
    }

    pub fn u64s(self, values: &[u64]) -> Self {
        values.iter().copied().fold(self, Self::u64)
    }

    /// Numbers as wide as the machine's addresses.
    pub fn words(self, values: &[u64]) -> Self {
        let size = if self.target.is_64_bit { 8 } else { 4 };
        values.iter().fold(self, |bytes, &value| bytes.number(value, size))
    }

    /// Text with a zero after it, padded to a multiple of `unit`.
    pub fn text(self, text: &str, unit: u64) -> Self {
        let end = self.len() + (text.len() as u64 + 1).next_multiple_of(unit);
        self.raw(text.as_bytes()).pad_to(end)
    }

    pub fn pad_to(mut self, len: u64) -> Self {
        assert!(len >= self.len());
        self.data.resize(len as usize, 0);
        self
    }

    pub fn align(self, unit: u64) -> Self {
        let len = self.len().next_multiple_of(unit);
        self.pad_to(len)
    }

    fn number(self, value: u64, size: usize) -> Self {
        if self.target.is_big_endian {
            self.raw(&value.to_be_bytes()[8 - size..])
        } else {
            self.raw(&value.to_le_bytes()[..size])
        }
    }
}
