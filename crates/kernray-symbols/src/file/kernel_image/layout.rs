//! How the arrays of kallsyms are sized and aligned.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub big_endian: bool,
    /// Bytes in a pointer.
    pub word: usize,
    /// Bytes in the symbol count and in a marker: a word before Linux 4.20, then four.
    pub count: usize,
    /// Each array starts at a multiple of this.
    pub align: usize,
}

impl Layout {
    /// Old kernels said `.align 8` or `.align 4`, which most assemblers but x86's take as a power
    /// of two. Linux 7.0 stopped storing pointers, and aligns to four everywhere.
    pub fn all() -> impl Iterator<Item = Self> {
        [(8, 4, 8), (8, 4, 4), (4, 4, 4), (8, 8, 8), (8, 8, 256), (8, 4, 256), (4, 4, 16)]
            .into_iter()
            .flat_map(|(word, count, align)| {
                [false, true].map(|big_endian| Self { big_endian, word, count, align })
            })
    }

    pub fn bits(self) -> u8 {
        if self.word == 8 { 64 } else { 32 }
    }

    /// Where the array begins that follows one ending at `end`.
    pub fn after(self, end: usize) -> usize {
        end.next_multiple_of(self.align)
    }

    /// Where an array of `len` bytes begins that precedes the one at `next`.
    pub fn before(self, next: usize, len: usize) -> Option<usize> {
        Some(next.checked_sub(len)? & !(self.align - 1))
    }

    /// The number of `size` bytes at `at`.
    pub fn number(self, bytes: &[u8], at: usize, size: usize) -> Option<u64> {
        self.numbers(bytes, at, size, 1)?.next()
    }

    /// The `count` numbers of `size` bytes each at `at`.
    pub fn numbers(
        self,
        bytes: &[u8],
        at: usize,
        size: usize,
        count: usize,
    ) -> Option<impl Iterator<Item = u64>> {
        let array = bytes.get(at..)?.get(..size.checked_mul(count)?)?;
        Some(array.chunks_exact(size).map(move |number| self.decode(number)))
    }

    /// As fast as a whole kernel needs, since each loop's size and byte order are constants.
    pub fn for_each_word(self, bytes: &[u8], each: impl FnMut(u64)) {
        let (long, short) =
            (bytes.as_chunks().0.iter().copied(), bytes.as_chunks().0.iter().copied());
        match (self.word, self.big_endian) {
            (8, false) => long.map(u64::from_le_bytes).for_each(each),
            (8, true) => long.map(u64::from_be_bytes).for_each(each),
            (_, false) => short.map(u32::from_le_bytes).map(u64::from).for_each(each),
            (_, true) => short.map(u32::from_be_bytes).map(u64::from).for_each(each),
        }
    }

    #[inline]
    pub fn decode(self, number: &[u8]) -> u64 {
        let push = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
        if self.big_endian { number.iter().fold(0, push) } else { number.iter().rfold(0, push) }
    }
}
