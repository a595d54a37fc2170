//! A stretch of a stream that one thread can read by itself.

use std::io;
use std::ops::Range;

use kernray_files::Blob;

use super::cursor::Cursor;
use super::tracker::Context;
use super::{CHUNK_SIZE, Dialect};
use crate::Progress;
use crate::stream::decode::Depth;
use crate::stream::{Item, Record, managarm};

/// An item belongs to the part in which it ends.
pub struct Part {
    pub range: Range<u64>,
    start: Cursor,
    pub has_samples: bool,
    /// Spans, calls, or what an emulator counted.
    pub has_measurements: bool,
    has_weights: bool,
    has_damage: bool,
}

impl Part {
    pub fn new(offset: u64, cursor: &Cursor) -> Self {
        Self {
            range: offset..offset,
            start: cursor.fork(Depth::All, false),
            has_samples: false,
            has_measurements: false,
            has_weights: false,
            has_damage: false,
        }
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    #[inline(always)]
    pub fn observe(&mut self, item: &Item) {
        match item {
            Item::Record(Record::Sample(sample, _)) | Item::Plain(sample, _) => {
                self.has_samples = true;
                self.has_weights |= sample.weight > 0;
            }
            Item::Record(Record::Span(_) | Record::Calls(_) | Record::Exact(_)) => {
                self.has_measurements = true
            }
            Item::BadFrame => self.has_damage = true,
            _ => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        !self.has_samples && !self.has_measurements
    }
}

/// One thread's reader of parts.
pub struct PartReader<'a> {
    pub blob: &'a Blob,
    pub dialect: Dialect,
    pub progress: &'a Progress,
    /// Reused scratch buffer.
    pub chunk: Vec<u8>,
}

impl PartReader<'_> {
    /// Without `needs_stacks`, samples may lack their callers, their ends and their stack bytes.
    pub fn read(
        &mut self,
        part: &Part,
        needs_stacks: bool,
        each: &mut impl FnMut(&Item, Context),
    ) -> io::Result<()> {
        let depth = match () {
            () if needs_stacks => Depth::All,
            // A weight comes after the callers, and so may what makes a frame a bad one.
            () if part.has_weights || part.has_damage => Depth::FirstCaller,
            () => Depth::Leaf,
        };
        let mut cursor = part.start.fork(depth, !part.has_damage);
        // Managarm's stream cannot be entered midway, so it is one part, and is read whole.
        if self.dialect == Dialect::Managarm {
            return managarm::read(self.blob.reader(), &mut |item| cursor.push_item(&item, each));
        }
        for start in part.range.clone().step_by(CHUNK_SIZE) {
            self.chunk.resize((part.range.end - start).min(CHUNK_SIZE as u64) as usize, 0);
            self.blob.fill(start, &mut self.chunk)?;
            cursor.push(&self.chunk, each);
            self.progress.advance(self.chunk.len() as u64);
        }
        if part.range.end == self.blob.len() {
            cursor.finish(each);
        }
        Ok(())
    }
}
