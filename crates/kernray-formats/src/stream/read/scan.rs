//! The first pass. Threads skim chunks side by side, and then take turns at one walk through what
//! they found, which gathers the [`Metadata`] and cuts the stream into [`Part`]s.

use std::io;
use std::mem::replace;
use std::sync::{Mutex, PoisonError, mpsc};

use kernray_files::Blob;
use rayon::prelude::*;

use super::Dialect;
use super::cursor::Cursor;
use super::metadata::Metadata;
use super::part::Part;
use super::skim::{Piece, skim};
use super::tracker::Context;
use crate::Progress;
use crate::stream::wire::Header;
use crate::stream::{Item, Record, managarm};

pub fn scan(
    blob: &Blob,
    dialect: Dialect,
    chunk_size: usize,
    progress: &Progress,
) -> io::Result<(Metadata, Vec<Part>)> {
    let mut walk = Walk::new(None);
    match dialect {
        Dialect::Kray => walk.read(blob, chunk_size, progress)?,
        Dialect::Managarm => managarm::read(blob.reader(), &mut |item| walk.add_item(&item))?,
    }
    // The first header also describes what came before it, so the walk stopped there.
    if let Some((header, event)) = walk.metadata.unforeseen_header.take() {
        walk = Walk::new(Some(&Header { event: &event, ..header }));
        walk.read(blob, chunk_size, progress)?;
    }
    let Walk { mut cursor, mut metadata, mut parts, mut part } = walk;
    cursor.finish(&mut adder(&mut metadata, &mut part));
    parts.push(part);
    Ok((metadata, parts))
}

struct Walk {
    cursor: Cursor,
    metadata: Metadata,
    parts: Vec<Part>,
    /// The one that the cursor is in.
    part: Part,
}

impl Walk {
    fn new(first: Option<&Header>) -> Self {
        let (cursor, metadata) = (Cursor::new(first), Metadata::new(first));
        Self { part: Part::new(0, &cursor), cursor, metadata, parts: Vec::new() }
    }

    /// Whoever has a chunk is sent the walk by whoever has the one before. A thread that fails or
    /// stops sends nothing, which stops all that follow.
    fn read(&mut self, blob: &Blob, chunk_size: usize, progress: &Progress) -> io::Result<()> {
        progress.restart(blob.len());
        let (first, turn) = mpsc::channel();
        _ = first.send(self);
        let queue = Mutex::new(((0..blob.len()).step_by(chunk_size), turn));
        let next_chunk = || {
            let (starts, last_turn) = &mut *queue.lock().unwrap_or_else(PoisonError::into_inner);
            let (successor, turn) = mpsc::channel();
            Some((starts.next()?, replace(last_turn, turn), successor))
        };
        let work = || {
            let (mut chunk, mut pieces) = (Vec::new(), Vec::new());
            while let Some((start, turn, successor)) = next_chunk() {
                chunk.resize((blob.len() - start).min(chunk_size as u64) as usize, 0);
                blob.fill(start, &mut chunk)?;
                skim(&chunk, &mut pieces);
                let Ok(walk) = turn.recv() else { break };
                walk.add_chunk(&chunk, &pieces);
                if walk.metadata.unforeseen_header.is_some() {
                    break;
                }
                _ = successor.send(walk);
                progress.advance(chunk.len() as u64);
            }
            Ok(())
        };
        (0..rayon::current_num_threads()).into_par_iter().try_for_each(|_| work())
    }

    fn add_chunk(&mut self, chunk: &[u8], pieces: &[Piece]) {
        let Self { cursor, metadata, parts, part } = self;
        if cursor.can_fork() {
            let ended = replace(part, Part::new(part.range.end, cursor));
            parts.extend((!ended.is_empty()).then_some(ended));
        }
        part.range.end += chunk.len() as u64;
        let each = &mut adder(metadata, part);
        for piece in pieces {
            match piece {
                Piece::Bytes(range) => cursor.push(&chunk[range.clone()], each),
                Piece::Frame(it) => {
                    cursor.push_item(&Item::Record(Record::Sample(it.sample(), it.callers())), each)
                }
                Piece::Line(it) => cursor.push_item(&Item::Plain(it.sample(), it.callers()), each),
                Piece::BadLine => cursor.push_item(&Item::BadLine, each),
            }
        }
    }

    fn add_item(&mut self, item: &Item) {
        self.cursor.push_item(item, &mut adder(&mut self.metadata, &mut self.part));
    }
}

fn adder(metadata: &mut Metadata, part: &mut Part) -> impl FnMut(&Item, Context) {
    |item, context| {
        part.observe(item);
        metadata.add(item, &context);
    }
}
