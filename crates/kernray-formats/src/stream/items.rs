//! Everything that a log may hold, in the order in which it comes.

use super::decode::{Depth, is_sample};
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
    pub(super) has_frames: bool,
}

impl Parser {
    /// One that goes on from where this one is.
    pub(super) fn fork(&self, depth: Depth) -> Self {
        Self { decoder: Decoder::to_depth(depth), lines: self.lines.fork(depth), ..*self }
    }

    pub(super) fn pending(&self) -> usize {
        self.lines.pending()
    }

    #[inline(always)]
    pub fn push(&mut self, token: Token, each: &mut impl FnMut(Item)) {
        match token {
            Token::Text(text) => self.lines.push(text, each),
            Token::Frame(frame) => {
                self.has_frames = true;
                if is_sample(frame)
                    && let Some((sample, callers)) = self.decoder.sample(frame)
                {
                    return each(Item::Record(Record::Sample(sample, callers)));
                }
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
