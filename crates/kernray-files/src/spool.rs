use std::env;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use tempfile::{SpooledData, SpooledTempFile};

use crate::Blob;

const MAX_IN_MEMORY: usize = 16 << 20;

/// Collects a stream so that it can be read again: in memory while it is small, then in an
/// anonymous temporary file.
pub struct Spool {
    out: BufWriter<SpooledTempFile>,
    len: u64,
}

impl Default for Spool {
    fn default() -> Self {
        let out = BufWriter::with_capacity(64 << 10, SpooledTempFile::new(MAX_IN_MEMORY));
        Self { out, len: 0 }
    }
}

impl Spool {
    /// How many bytes were written so far.
    pub fn position(&self) -> u64 {
        self.len
    }

    pub fn finish(self) -> io::Result<Blob> {
        Ok(match self.out.into_inner().map_err(|it| no_room(it.into_error()))?.into_inner() {
            SpooledData::OnDisk(file) => Blob::File { file: file.into(), start: 0, len: self.len },
            SpooledData::InMemory(cursor) => Blob::Memory(cursor.into_inner()),
        })
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes).inspect(|&written| self.len += written as u64).map_err(no_room)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn no_room(error: io::Error) -> io::Error {
    no_temporary_file(&env::temp_dir(), &error)
}

/// The error, with its fix, for a temporary file that could not be made or written.
pub fn no_temporary_file(folder: &Path, cause: &io::Error) -> io::Error {
    let folder = folder.display();
    io::Error::other(format!(
        "it needs a temporary file in {folder}: {cause}; point TMPDIR at a folder with room"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_stream_moves_to_a_file_intact() {
        let mut spool = Spool::default();
        for block in 0..20u8 {
            spool.write_all(&vec![block; 1 << 20]).unwrap();
        }
        let blob = spool.finish().unwrap();
        assert!(matches!(blob, Blob::File { .. }));
        assert_eq!(blob.read((19 << 20) - 1, 2).unwrap(), [18, 19]);
    }
}
