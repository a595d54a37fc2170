use std::io::{self, BufReader, Read};

/// Real recordings shrink up to about 100 times, when they are mostly copied stacks.
const MOST_GROWTH: u64 = 1000;
/// What any input may grow to, however small it is.
const ALWAYS_ALLOWED: u64 = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Xz,
    Zstd,
}

impl Compression {
    pub fn detect(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    /// The most that `len` compressed bytes may grow to.
    pub fn limit(len: u64) -> u64 {
        len.saturating_mul(MOST_GROWTH).max(ALWAYS_ALLOWED)
    }

    /// Decompresses `len` bytes of `input`, failing past [`Self::limit`].
    pub fn decoder<'a>(self, input: impl Read + 'a, len: u64) -> io::Result<impl Read + 'a> {
        let input = BufReader::with_capacity(64 << 10, input);
        let inner: Box<dyn Read> = match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            Self::Xz => Box::new(lzma_rust2::XzReader::new(input, true)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input)?),
        };
        Ok(Limited { inner, left: Self::limit(len) })
    }
}

struct Limited<R> {
    inner: R,
    left: u64,
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.inner.read(buffer).map_err(|error| {
            io::Error::new(error.kind(), format!("its compressed data is damaged or cut ({error})"))
        })?;
        self.left = self.left.checked_sub(read as u64).ok_or_else(|| {
            io::Error::other(format!(
                "it grows over {MOST_GROWTH} times when decompressed; decompress it first if that is right"
            ))
        })?;
        Ok(read)
    }
}
