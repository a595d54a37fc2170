use std::borrow::Cow;
use std::io::{self, Write};

use kernray_model::{Piece, Spill};

/// Bytes that grow with the samples, and cannot be written out before their end.
#[derive(Default)]
pub struct SpillBuffer {
    pieces: Vec<Piece>,
    /// The latest bytes, and where to add more.
    pub tail: Vec<u8>,
}

impl SpillBuffer {
    /// Lets go of the tail if it has at least so many bytes.
    pub fn spill(&mut self, spill: &Spill, least: usize) {
        if self.tail.len() >= least {
            self.pieces.push(spill.keep(&std::mem::take(&mut self.tail)));
        }
    }

    pub fn pieces(&self) -> impl Iterator<Item = io::Result<Cow<'_, [u8]>>> {
        self.pieces.iter().map(Piece::read).chain([Ok(Cow::from(&self.tail))])
    }

    pub fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        self.pieces().try_for_each(|piece| out.write_all(&piece?))
    }
}
