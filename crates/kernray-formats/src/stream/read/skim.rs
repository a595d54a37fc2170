//! Finds the samples in any chunk of a stream, with no knowledge of what came before it.
//!
//! An unbroken frame means the same anywhere, and so does a line of ASCII between two line ends.
//! All else is left as bytes for the one [`Cursor`](super::cursor::Cursor) that goes through in order.

use std::ops::Range;

use crate::stream::decode::{Depth, is_sample};
use crate::stream::lines::{Lines, line_end};
use crate::stream::split::{passes_check, unbroken_frame};
use crate::stream::swar::run_length;
use crate::stream::wire::{Caller, Mode, START, Sample, StackEnd};
use crate::stream::{Decoder, Item};

pub enum Piece {
    Bytes(Range<usize>),
    Frame(Outline),
    Line(Outline),
    BadLine,
}

/// What the first pass needs of a sample. A whole one is slow to store.
pub struct Outline {
    time: u64,
    task: u64,
    space: u64,
    cpu: u32,
    sequence: u32,
    mode: Mode,
    end: StackEnd,
    idle: bool,
    interrupts_off: bool,
    has_weight: bool,
    has_callers: bool,
}

pub fn skim(chunk: &[u8], pieces: &mut Vec<Piece>) {
    let depth = Depth::FirstCaller;
    let (mut decoder, mut lines) = (Decoder::to_depth(depth), Lines::default().fork(depth));
    let mut at = 0;
    pieces.clear();
    while let rest @ [_, later @ ..] = &chunk[at..] {
        if let Some(frame) = unbroken_frame(rest) {
            if is_sample(frame)
                && passes_check(frame)
                && let Some((sample, callers)) = decoder.sample(frame)
            {
                pieces.push(Piece::Frame(Outline::of(&sample, callers)));
            } else {
                leave(at..at + frame.len(), pieces);
            }
            at += frame.len();
        } else if let [.., b'\n' | b'\r'] = chunk[..at]
            && let Some(line) = line_end(rest).map(|end| &rest[..end])
            && run_length(line, |word| word) == line.len()
        {
            lines.read(line, &mut |item| {
                pieces.push(match item {
                    Item::Plain(sample, callers) => Piece::Line(Outline::of(&sample, callers)),
                    _ => Piece::BadLine,
                })
            });
            at += line.len() + 1;
        } else {
            // Up to the next frame, or through the next line end.
            let next = memchr::memchr3(START, b'\n', b'\r', later);
            let length = next.map_or(rest.len(), |at| at + 1 + usize::from(later[at] != START));
            leave(at..at + length, pieces);
            at += length;
        }
    }
}

impl Outline {
    #[inline(always)]
    fn of(sample: &Sample, callers: &[Caller]) -> Self {
        let Sample { time, task, space, cpu, sequence, mode, end, idle, interrupts_off, .. } =
            *sample;
        let (has_weight, has_callers) = (sample.weight > 0, !callers.is_empty());
        Self {
            time,
            task,
            space,
            cpu,
            sequence,
            mode,
            end,
            idle,
            interrupts_off,
            has_weight,
            has_callers,
        }
    }

    /// With no addresses, and 1 for any weight.
    #[inline(always)]
    pub fn sample(&self) -> Sample<'static> {
        let Self { time, task, space, cpu, sequence, mode, end, idle, interrupts_off, .. } = *self;
        let rest = Sample { weight: self.has_weight.into(), ..Sample::default() };
        Sample { time, task, space, cpu, sequence, mode, end, idle, interrupts_off, ..rest }
    }

    #[inline(always)]
    pub fn callers(&self) -> &'static [Caller] {
        if self.has_callers { const { &[Caller::returning_to(0)] } } else { &[] }
    }
}

fn leave(range: Range<usize>, pieces: &mut Vec<Piece>) {
    match pieces.last_mut() {
        Some(Piece::Bytes(last)) if last.end == range.start => last.end = range.end,
        _ => pieces.push(Piece::Bytes(range)),
    }
}
