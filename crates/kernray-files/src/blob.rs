use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use crate::{Compression, Spool};

/// Files in /proc and /sys claim a size of 0 or one page, whatever they hold.
const PAGE: u64 = 4096;
/// The only ones that we read to their end. Others may never end, or be consumed by reading.
const PSEUDO_FILES: [&str; 4] = ["kallsyms", "modules", "notes", "osrelease"];
const MAX_PSEUDO_FILE: u64 = 256 << 20;
/// A corrupt length can pass the bounds check in a sparse file or /proc/kcore.
const MAX_READ: u64 = 4 << 30;

/// Bytes that many threads can read at any offset.
#[derive(Clone, Debug)]
pub enum Blob {
    File { file: Arc<File>, start: u64, len: u64 },
    Memory(Vec<u8>),
}

impl Blob {
    /// Opens a path that the user named, which may be a pipe.
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::open_or(path, Self::collect)
    }

    /// The same for a symbol file, which unlike a recording cannot be of any size.
    pub fn open_symbols(path: &Path) -> io::Result<Self> {
        Self::open_or(path, |mut pipe| {
            let mut head = Vec::new();
            (&mut pipe).take(4).read_to_end(&mut head)?;
            let limit = if head == b"\x7fELF" { MAX_READ } else { MAX_PSEUDO_FILE };
            let blob = Self::collect(head.chain(pipe).take(limit + 1))?;
            if blob.len() > limit {
                let message = format!(
                    "it goes on for over {} MiB; if it has an end, save it as a file first",
                    limit >> 20
                );
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
            }
            Ok(blob)
        })
    }

    fn open_or(path: &Path, collect: impl FnOnce(File) -> io::Result<Self>) -> io::Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() && metadata.len() > PAGE {
            Ok(Self::File { file: file.into(), start: 0, len: metadata.len() })
        } else {
            collect(file)
        }
    }

    /// Opens a path that came out of a recording, which must not make us wait on a FIFO or device.
    pub fn open_regular(path: &Path) -> io::Result<Self> {
        // Opening a device can have side effects, so stat first, and fstat after against a race.
        regular_len(fs::metadata(path)?)?;
        let file = open_nonblocking(path)?;
        match regular_len(file.metadata()?)? {
            len if len > PAGE => Ok(Self::File { file: file.into(), start: 0, len }),
            _ if PSEUDO_FILES.iter().any(|name| path.ends_with(name)) => {
                Self::collect(file.take(MAX_PSEUDO_FILE))
            }
            len => Self::collect(file.take(len)),
        }
    }

    /// Reads a stream to its end.
    pub fn collect(mut stream: impl Read) -> io::Result<Self> {
        let mut spool = Spool::default();
        io::copy(&mut stream, &mut spool)?;
        spool.finish()
    }

    /// Undoes any compression, detected by its magic number.
    pub fn decompressed(self) -> io::Result<Self> {
        match Compression::detect(&self.head(8)?) {
            Some(compression) => Self::collect(compression.decoder(self.reader(), self.len())?),
            None => Ok(self),
        }
    }

    /// The same, but a truncated stream gives what precedes the cut, and `true`.
    pub fn decompressed_up_to_a_cut(self) -> io::Result<(Self, bool)> {
        let Some(compression) = Compression::detect(&self.head(8)?) else {
            return Ok((self, false));
        };
        let mut spool = Spool::default();
        let is_cut =
            match io::copy(&mut compression.decoder(self.reader(), self.len())?, &mut spool) {
                Err(cut) if cut.kind() == io::ErrorKind::UnexpectedEof && spool.position() > 0 => {
                    true
                }
                outcome => outcome.map(|_| false)?,
            };
        Ok((spool.finish()?, is_cut))
    }

    pub fn len(&self) -> u64 {
        match self {
            Self::File { len, .. } => *len,
            Self::Memory(bytes) => bytes.len() as u64,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Fills all of `buffer` from `offset`.
    pub fn fill(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.check(offset, buffer.len() as u64)?;
        match self {
            Self::File { file, start, .. } => {
                read_exact_at(file, start + offset, buffer).map_err(|error| {
                    if error.kind() == io::ErrorKind::UnexpectedEof {
                        io::Error::other("it shrank while being read; run again once it is whole")
                    } else {
                        error
                    }
                })
            }
            Self::Memory(bytes) => {
                buffer.copy_from_slice(&bytes[offset as usize..][..buffer.len()]);
                Ok(())
            }
        }
    }

    /// Reads a range. A corrupt `len` fails before anything is allocated.
    pub fn read(&self, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        self.check(offset, len)?;
        if len > MAX_READ {
            let message = format!("{len} bytes are more than kernray reads in one piece");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        let mut bytes = vec![0; usize::try_from(len).map_err(io::Error::other)?];
        self.fill(offset, &mut bytes)?;
        Ok(bytes)
    }

    /// A range as a blob of its own.
    pub fn slice(&self, offset: u64, len: u64) -> io::Result<Self> {
        self.check(offset, len)?;
        match self {
            Self::File { file, start, .. } => {
                Ok(Self::File { file: file.clone(), start: start + offset, len })
            }
            Self::Memory(_) => self.read(offset, len).map(Self::Memory),
        }
    }

    /// The first bytes, up to `max`.
    pub fn head(&self, max: u64) -> io::Result<Vec<u8>> {
        self.read(0, self.len().min(max))
    }

    /// All of it, without a copy if it is in memory.
    pub fn bytes(&self) -> io::Result<Cow<'_, [u8]>> {
        match self {
            Self::Memory(bytes) => Ok(bytes.into()),
            Self::File { len, .. } => self.read(0, *len).map(Cow::Owned),
        }
    }

    pub fn into_bytes(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Memory(bytes) => Ok(bytes),
            Self::File { len, .. } => self.read(0, len),
        }
    }

    pub fn reader(&self) -> BlobReader<'_> {
        BlobReader { blob: self, position: 0 }
    }

    fn check(&self, offset: u64, len: u64) -> io::Result<()> {
        if offset.checked_add(len).is_some_and(|end| end <= self.len()) {
            return Ok(());
        }
        let message = format!("{len} bytes at byte {offset} lie beyond its end");
        Err(io::Error::new(io::ErrorKind::UnexpectedEof, message))
    }
}

fn regular_len(metadata: fs::Metadata) -> io::Result<u64> {
    metadata
        .is_file()
        .then_some(metadata.len())
        .ok_or_else(|| io::Error::other("not a regular file"))
}

fn open_nonblocking(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(
        &mut options,
        libc::O_NONBLOCK | libc::O_NOCTTY,
    );
    options.read(true).open(path)
}

#[cfg(unix)]
fn read_exact_at(file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, buffer, offset)
}

#[cfg(windows)]
fn read_exact_at(file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
    use std::os::windows::fs::FileExt;
    let mut done = 0;
    while done < buffer.len() {
        match file.seek_read(&mut buffer[done..], offset + done as u64)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            read => done += read,
        }
    }
    Ok(())
}

/// A cursor over a [`Blob`].
pub struct BlobReader<'a> {
    blob: &'a Blob,
    position: u64,
}

impl Read for BlobReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.blob.len().saturating_sub(self.position).min(buffer.len() as u64);
        if len > 0 {
            self.blob.fill(self.position, &mut buffer[..len as usize])?;
            self.position += len;
        }
        Ok(len as usize)
    }
}

impl Seek for BlobReader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(delta) => self.blob.len().checked_add_signed(delta),
            SeekFrom::Current(delta) => self.position.checked_add_signed(delta),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_shrinks_is_an_error() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(10_000).unwrap();
        let blob = Blob::open(file.path()).unwrap();
        file.as_file().set_len(10).unwrap();
        assert!(blob.read(0, 5000).unwrap_err().to_string().contains("shrank"));
    }

    #[test]
    fn a_corrupt_length_allocates_nothing() {
        assert!(Blob::Memory(vec![0; 8]).read(4, u64::MAX / 2).is_err());
    }

    #[cfg(unix)]
    #[test]
    fn a_device_named_by_a_recording_is_refused() {
        assert!(Blob::open_regular(Path::new("/dev/zero")).is_err());
    }
}
