//! Standard input as batches of lines: all that have arrived, without waiting for more. So a file
//! is answered in bulk, and a program that asks one line at a time gets each answer at once.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::mpsc::{self, Receiver};

const CHUNK: usize = 1 << 20;
/// Bounds what is held in memory, and with it a batch.
const MOST_CHUNKS: usize = 8;

pub struct Batches {
    chunks: Receiver<io::Result<Vec<u8>>>,
    /// The start of a line whose end is still to come.
    pending: Vec<u8>,
}

impl Batches {
    /// Reading starts at once, beside whatever the caller does next.
    pub fn of_standard_input() -> Self {
        let (sender, chunks) = mpsc::sync_channel(MOST_CHUNKS);
        std::thread::spawn(move || {
            let mut input = BufReader::with_capacity(CHUNK, io::stdin().lock());
            let mut is_first = true;
            while let Some(chunk) =
                next_chunk(&mut input, std::mem::take(&mut is_first)).transpose()
            {
                let is_last = chunk.is_err();
                if sender.send(chunk).is_err() || is_last {
                    break;
                }
            }
        });
        Self { chunks, pending: Vec::new() }
    }
}

fn next_chunk(input: &mut BufReader<impl Read>, is_first: bool) -> io::Result<Option<Vec<u8>>> {
    let mut chunk = input.fill_buf()?.to_vec();
    input.consume(chunk.len());
    if is_first {
        // UTF-16 comes from a saved file, which can be read whole.
        if chunk.iter().take(2).any(|&byte| byte == 0 || byte == 0xff) {
            input.read_to_end(&mut chunk)?;
        }
        chunk = kernray_symbols::decode_text(chunk);
    }
    Ok(Some(chunk).filter(|chunk| !chunk.is_empty()))
}

impl Iterator for Batches {
    /// Each line has its ending.
    type Item = io::Result<Vec<Vec<u8>>>;

    fn next(&mut self) -> Option<Self::Item> {
        let Ok(first) = self.chunks.recv() else {
            return (!self.pending.is_empty()).then(|| Ok(vec![std::mem::take(&mut self.pending)]));
        };
        let mut lines = Vec::new();
        for chunk in [first].into_iter().chain(self.chunks.try_iter().take(MOST_CHUNKS)) {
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
                }
            }
        }
        Some(Ok(lines))
    }
}
