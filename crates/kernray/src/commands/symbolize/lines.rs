//! Standard input as batches of lines. A file's are of a fixed size. A pipe's are all that has
//! arrived, so a program that asks one line at a time gets each answer at once.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::iter;
use std::sync::mpsc::{self, SyncSender};

use kernray_files::text;

const CHUNK: usize = 1 << 20;
/// Bounds what is held in memory, and with it a batch.
const MAX_CHUNKS: usize = 8;
const MAX_LINE: usize = 4 << 20;

pub struct Batches {
    /// The bytes of each batch.
    parts: Box<dyn Iterator<Item = io::Result<Vec<u8>>>>,
    /// The start of a line whose end is still to come.
    pending: Vec<u8>,
}

impl Batches {
    /// Reading starts at once, beside whatever the caller does next.
    pub fn of_pipe() -> Self {
        let (sender, chunks) = mpsc::sync_channel(MAX_CHUNKS);
        std::thread::spawn(move || send_chunks(&sender).map_err(|error| sender.send(Err(error))));
        let arrived = move || {
            let all = iter::once(chunks.recv().ok()?).chain(chunks.try_iter().take(MAX_CHUNKS));
            Some(all.collect::<io::Result<Vec<_>>>().map(|all| all.concat()))
        };
        Self { parts: Box::new(iter::from_fn(arrived)), pending: Vec::new() }
    }

    /// From where the file stands.
    pub fn of_file(file: &File) -> io::Result<Self> {
        let mut input = text::decoder(BufReader::new(file.try_clone()?))?;
        let read = move || {
            let mut part = Vec::new();
            let len = input.by_ref().take((MAX_CHUNKS * CHUNK) as u64).read_to_end(&mut part);
            len.map(|len| (len > 0).then_some(part)).transpose()
        };
        Ok(Self { parts: Box::new(iter::from_fn(read)), pending: Vec::new() })
    }
}

/// Standard input, if it is a regular file.
pub fn redirected_file() -> Option<File> {
    #[cfg(unix)]
    let owned = std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned();
    #[cfg(windows)]
    let owned = std::os::windows::io::AsHandle::as_handle(&io::stdin()).try_clone_to_owned();
    Some(File::from(owned.ok()?)).filter(|file| file.metadata().is_ok_and(|it| it.is_file()))
}

fn send_chunks(sender: &SyncSender<io::Result<Vec<u8>>>) -> io::Result<()> {
    let (mut input, mut buffer) = (text::decoder(io::stdin().lock())?, vec![0; CHUNK]);
    while let len @ 1.. = input.read(&mut buffer)?
        && sender.send(Ok(buffer[..len].into())).is_ok()
    {}
    Ok(())
}

impl Iterator for Batches {
    /// Each line has its ending.
    type Item = io::Result<Vec<Vec<u8>>>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.pending.len() > MAX_LINE {
            return Some(Err(io::Error::other(format!(
                "it has a line of over {} MiB, the most that kernray reads; \
                 if it is a list, put each address on a line of its own",
                MAX_LINE >> 20
            ))));
        }
        let part = match self.parts.next() {
            Some(Ok(part)) => part,
            Some(Err(error)) => return Some(Err(error)),
            None if self.pending.is_empty() => return None,
            None => return Some(Ok(vec![std::mem::take(&mut self.pending)])),
        };
        let mut lines = Vec::new();
        for byte in part {
            // A lone carriage return ends a line too.
            if self.pending.last() == Some(&b'\r') && !matches!(byte, b'\r' | b'\n') {
                lines.push(std::mem::take(&mut self.pending));
            }
            self.pending.push(byte);
            if byte == b'\n' {
                lines.push(std::mem::take(&mut self.pending));
            } else if self.pending.len() > MAX_LINE {
                // The lines before it are answered, and the next call fails.
                return Some(Ok(lines));
            }
        }
        Some(Ok(lines))
    }
}
