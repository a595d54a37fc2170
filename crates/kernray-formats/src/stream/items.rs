//! Everything that a log may hold, in the order in which it comes.

use super::lines::Lines;
use super::wire::{Caller, Sample};
use super::{Decoder, Record, Splitter, Token};

#[derive(Clone, Copy, Debug)]
pub enum Item<'a> {
    Record(Record<'a>),
    /// A sample from text or from Managarm, which no header describes.
    Plain(Sample<'a>, &'a [Caller]),
    BadFrame,
    /// `KRAY` and a CPU, but no address.
    BadLine,
    /// Bytes in Managarm's stream that begin no sample.
    BadBytes(u64),
    /// The input ends inside a record.
    Cut,
}

/// Turns the tokens of a stream into items.
#[derive(Default)]
pub struct Parser {
    decoder: Decoder,
    lines: Lines,
    /// Without one sound frame, what looks like the start of one is text in another encoding.
    has_frames: bool,
}

impl Parser {
    pub fn push(&mut self, token: Token, each: &mut impl FnMut(Item)) {
        match token {
            Token::Text(text) => self.lines.push(text, each),
            Token::Frame(frame) => {
                self.has_frames = true;
                each(self.decoder.decode(frame).map_or(Item::BadFrame, Item::Record))
            }
            Token::Damaged(_) => each(Item::BadFrame),
        }
    }

    pub fn finish(&mut self, splitter: &Splitter, each: &mut impl FnMut(Item)) {
        self.lines.end_line(each);
        if self.has_frames && splitter.is_inside_frame() {
            each(Item::Cut);
        }
    }
}
