use std::fs::File;
use std::io::{self, Write};

use crate::Blob;

const MOST_IN_MEMORY: usize = 16 << 20;

/// Collects a stream so that it can be read again: in memory while it is small, then in a
/// temporary file that has no name.
#[derive(Default)]
pub struct Spool {
    file: Option<File>,
    pending: Vec<u8>,
    len: u64,
}

impl Spool {
    /// How many bytes were written so far.
    pub fn position(&self) -> u64 {
        self.len
    }

    pub fn finish(mut self) -> io::Result<Blob> {
        if self.file.is_some() {
            self.spill()?;
        }
        Ok(match self.file {
            Some(file) => Blob::File { file: file.into(), start: 0, len: self.len },
            None => Blob::Memory(self.pending),
        })
    }

    fn spill(&mut self) -> io::Result<()> {
        let explain = |error: io::Error| {
            io::Error::other(format!(
                "no temporary file ({error}); point TMPDIR at a folder with room"
            ))
        };
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile().map_err(explain)?),
        };
        file.write_all(&self.pending).map_err(explain)?;
        self.pending.clear();
        self.pending.shrink_to(2 << 20);
        Ok(())
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let most = if self.file.is_some() { 1 << 20 } else { MOST_IN_MEMORY };
        if self.pending.len() + bytes.len() > most {
            self.spill()?;
        }
        self.pending.extend_from_slice(bytes);
        self.len += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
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
