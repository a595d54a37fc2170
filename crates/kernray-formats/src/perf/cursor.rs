#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endian {
    Little,
    Big,
}

impl Endian {
    #[inline]
    pub fn u64(self, bytes: [u8; 8]) -> u64 {
        match self {
            Self::Little => u64::from_le_bytes(bytes),
            Self::Big => u64::from_be_bytes(bytes),
        }
    }

    /// The two 32-bit fields that were read as one word, in the file's order.
    #[inline]
    pub fn halves(self, word: u64) -> (i32, i32) {
        let word = if self == Self::Big { word.rotate_left(32) } else { word };
        (word as i32, (word >> 32) as i32)
    }

    #[inline]
    pub fn cursor(self, bytes: &[u8]) -> Cursor<'_> {
        Cursor { bytes, endian: self }
    }
}

/// Reads fields off the front of a slice. Each read is `None` once the bytes run out.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    bytes: &'a [u8],
    endian: Endian,
}

macro_rules! integer {
    ($name:ident) => {
        #[inline]
        pub fn $name(&mut self) -> Option<$name> {
            let (bytes, rest) = self.bytes.split_first_chunk()?;
            self.bytes = rest;
            Some(match self.endian {
                Endian::Little => $name::from_le_bytes(*bytes),
                Endian::Big => $name::from_be_bytes(*bytes),
            })
        }
    };
}

impl<'a> Cursor<'a> {
    integer!(u16);
    integer!(u32);
    integer!(i32);
    integer!(u64);

    pub fn endian(&self) -> Endian {
        self.endian
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    pub fn take(&mut self, len: u64) -> Option<&'a [u8]> {
        let (taken, rest) = self.bytes.split_at_checked(usize::try_from(len).ok()?)?;
        self.bytes = rest;
        Some(taken)
    }

    /// Takes `count` 64-bit words, still in the file's byte order.
    #[inline]
    pub fn words(&mut self, count: u64) -> Option<&'a [[u8; 8]]> {
        Some(self.take(count.checked_mul(8)?)?.as_chunks().0)
    }

    /// Text up to a zero byte or the end.
    pub fn c_string(&mut self) -> String {
        let mut parts = self.bytes.splitn(2, |&byte| byte == 0);
        let text = String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
        self.bytes = parts.next().unwrap_or_default();
        text
    }

    /// Text with its padded length in front.
    pub fn sized_string(&mut self) -> Option<String> {
        let len = self.u32()?;
        Some(self.endian.cursor(self.take(len.into())?).c_string())
    }
}
