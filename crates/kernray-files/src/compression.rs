use std::io::{self, BufReader, Read};

use crate::Blob;

/// Real recordings shrink up to about 100 times, when they are mostly copied stacks.
const MAX_RATIO: u64 = 1000;
/// What any input may grow to, however small it is.
const MIN_LIMIT: u64 = 256 << 20;
/// Four times what `xz -9` takes. zstd has a similar limit of its own.
const MAX_DICTIONARY_KIB: u32 = 257 << 10;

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
        len.saturating_mul(MAX_RATIO).max(MIN_LIMIT)
    }

    /// Decompresses `len` bytes of `input`. It fails with `FileTooLarge` past [`Self::limit`], and
    /// with `UnexpectedEof` where the input is cut.
    pub fn decoder<'a>(self, input: impl Read + 'a, len: u64) -> io::Result<impl Read + 'a> {
        let input = BufReader::with_capacity(64 << 10, input);
        let inner: Box<dyn Read> = match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            Self::Xz => {
                Box::new(lzma_rust2::XzReader::new_mem_limit(input, true, MAX_DICTIONARY_KIB))
            }
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input)?),
        };
        Ok(Limited { inner, allowance: Allowance::of(len) })
    }
}

/// A budget of decompressed bytes against compression bombs, shared by a file's nested layers.
#[derive(Clone)]
pub struct Allowance(u64);

impl Allowance {
    /// For a file of this length.
    pub fn of(len: u64) -> Self {
        Self(Compression::limit(len))
    }

    pub fn spend(&mut self, len: u64) -> io::Result<()> {
        let refusal = || {
            let message = format!(
                "it grows over {MAX_RATIO} times when decompressed; if that is right, store it \
                 uncompressed"
            );
            io::Error::new(io::ErrorKind::FileTooLarge, message)
        };
        self.0 = self.0.checked_sub(len).ok_or_else(refusal)?;
        Ok(())
    }

    /// Spends a nested file's decompressed size. Its reader reports any damage.
    pub fn spend_on(&mut self, inner: &Blob) -> io::Result<()> {
        let Some(compression) = Compression::detect(&inner.head(8)?) else { return Ok(()) };
        let mut decoder = compression.decoder(inner.reader(), u64::MAX)?;
        let mut buffer = vec![0; 64 << 10];
        while let Ok(read @ 1..) = decoder.read(&mut buffer) {
            self.spend(read as u64)?;
        }
        Ok(())
    }
}

struct Limited<R> {
    inner: R,
    allowance: Allowance,
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.inner.read(buffer).map_err(|error| {
            let message = match error.kind() {
                io::ErrorKind::UnexpectedEof => "its compressed data is cut; copy it again".into(),
                // zstd tells that its window is past the limit only in words.
                kind if kind == io::ErrorKind::OutOfMemory
                    || error.to_string().contains("requires too much memory") =>
                {
                    "it needs too much memory to decompress; decompress it first".into()
                }
                _ => format!("its compressed data cannot be read ({error})"),
            };
            io::Error::new(error.kind(), message)
        })?;
        self.allowance.spend(read as u64).map(|()| read)
    }
}
