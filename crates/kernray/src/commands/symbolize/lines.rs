//! Standard input as batches of lines: all that have arrived, without waiting for more. So a file
//! is answered in bulk, and a program that asks one line at a time gets each answer at once.

use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver, SyncSender};

use kernray_files::text;

const CHUNK: usize = 1 << 20;
/// Bounds what is held in memory, and with it a batch.
const MAX_CHUNKS: usize = 8;
const MAX_LINE: usize = 4 << 20;

pub struct Batches {
    chunks: Receiver<io::Result<Vec<u8>>>,
    /// The start of a line whose end is still to come.
    pending: Vec<u8>,
}

impl Batches {
    /// Reading starts at once, beside whatever the caller does next.
    pub fn of_standard_input() -> Self {
        let (sender, chunks) = mpsc::sync_channel(MAX_CHUNKS);
        std::thread::spawn(move || send_chunks(&sender).map_err(|error| sender.send(Err(error))));
        Self { chunks, pending: Vec::new() }
    }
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
        let Ok(first) = self.chunks.recv() else {
            return (!self.pending.is_empty()).then(|| Ok(vec![std::mem::take(&mut self.pending)]));
        };
        let mut lines = Vec::new();
        for chunk in [first].into_iter().chain(self.chunks.try_iter().take(MAX_CHUNKS)) {
            let chunk = match chunk {
                Ok(chunk) => chunk,
                Err(error) => return Some(Err(error)),
            };
            for byte in chunk {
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
        }
        Some(Ok(lines))
    }
}
