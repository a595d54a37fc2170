//! Samples as text: `KRAY CPU ADDRESS...` anywhere in a line of any log.

use std::iter::from_fn;
use std::mem::take;

use memchr::{memchr_iter, memchr2};

use super::decode::Depth;
use super::items::Item;
use super::swar::{at_least, run_length};
use super::wire::{Caller, MAGIC, Sample, StackEnd};

/// A longer line is taken as several, so that a file with no line ends needs no more memory.
const MAX_LINE: usize = 1 << 20;
const ESCAPE: u8 = 0x1b;

/// A table, since a branch between digits and letters cannot be predicted.
static HEX_DIGITS: [Option<u8>; 256] = {
    let (mut digits, mut byte) = ([None; 256], 0);
    while byte < 256 {
        if let Some(digit) = (byte as u8 as char).to_digit(16) {
            digits[byte] = Some(digit as u8);
        }
        byte += 1;
    }
    digits
};

#[derive(Default)]
pub struct Lines {
    /// A line whose end is yet to come.
    open: Vec<u8>,
    depth: Depth,
    callers: Vec<Caller>,
}

impl Lines {
    /// One that goes on from where this one is.
    pub fn fork(&self, depth: Depth) -> Self {
        Self { open: self.open.clone(), depth, callers: Vec::new() }
    }

    pub fn pending(&self) -> usize {
        self.open.len()
    }

    pub fn push(&mut self, mut text: &[u8], each: &mut impl FnMut(Item)) {
        while !text.is_empty() {
            let room = &text[..text.len().min(MAX_LINE - self.open.len())];
            let end = line_end(room);
            let piece = &room[..end.unwrap_or(room.len())];
            if end.is_some() && self.open.is_empty() {
                self.read(piece, each);
            } else {
                self.open.extend(piece);
                if end.is_some() || self.open.len() == MAX_LINE {
                    self.end_line(each);
                }
            }
            text = &text[piece.len() + usize::from(end.is_some())..];
        }
    }

    pub fn end_line(&mut self, each: &mut impl FnMut(Item)) {
        let line = take(&mut self.open);
        self.read(&line, each);
    }

    /// A whole line, without its end.
    pub fn read(&mut self, line: &[u8], each: &mut impl FnMut(Item)) {
        let is_unprintable = |word| word | !at_least(word, b' ') | at_least(word, 0x7f);
        let is_dirty = run_length(line, is_unprintable) < line.len() && line.contains(&MAGIC[0]);
        let cleaned = is_dirty.then(|| clean(line));
        let line = cleaned.as_ref().map_or(line, String::as_bytes);
        let mut starts = memchr_iter(MAGIC[0], line).filter(|&at| line[at..].starts_with(&MAGIC));
        let mut next = starts.next();
        while let Some(start) = next {
            next = starts.next();
            if let Some(item) = self.parse(&line[start + MAGIC.len()..next.unwrap_or(line.len())]) {
                each(item);
            }
        }
    }

    /// `None` if what follows `KRAY` was never meant as a sample.
    #[inline(always)]
    fn parse(&mut self, rest: &[u8]) -> Option<Item<'_>> {
        // A log in JSON or CSV has the line in quotes.
        let rest = &rest[..memchr2(b'"', b'\\', rest).unwrap_or(rest.len())];
        let mut rest = rest.strip_prefix(b" ")?;
        let cpu = next_value(&mut rest, |word| str::from_utf8(word).ok()?.parse().ok())?;
        let Some(address) = next_value(&mut rest, hexadecimal) else { return Some(Item::BadLine) };
        let callers = from_fn(|| next_value(&mut rest, hexadecimal).filter(|&it| it != 0));
        self.callers.clear();
        self.callers.extend(callers.take(self.depth.callers()).map(Caller::returning_to));
        let end = if self.callers.is_empty() { StackEnd::NotWalked } else { StackEnd::Unknown };
        Some(Item::Plain(Sample { cpu, address, end, ..Sample::default() }, &self.callers))
    }
}

pub fn line_end(text: &[u8]) -> Option<usize> {
    memchr2(b'\n', b'\r', text)
}

/// Removes escape sequences and control characters, and makes all white space plain. Frames may
/// share the log, so it cannot be decoded as a whole; without its NULs, a line in UTF-16 is read too.
fn clean(line: &[u8]) -> String {
    let (mut line, mut is_escaped) = (line.to_vec(), false);
    line.retain(|&byte| {
        let was_escaped = is_escaped;
        is_escaped = byte == ESCAPE || was_escaped && !byte.is_ascii_alphabetic();
        !was_escaped && (byte == b'\t' || !byte.is_ascii_control())
    });
    String::from_utf8_lossy(&line).replace(char::is_whitespace, " ")
}

/// Takes the next word that is not of the form `key=value`.
#[inline(always)]
fn next_value<T>(rest: &mut &[u8], parse: impl Fn(&[u8]) -> Option<T>) -> Option<T> {
    while !rest.is_empty() {
        let word = &rest[..run_length(rest, |word| !(word | at_least(word, b' ' + 1)))];
        *rest = rest.get(word.len() + 1..).unwrap_or_default();
        match parse(word) {
            None if word.is_empty() || word.contains(&b'=') => {}
            value => return value,
        }
    }
    None
}

#[inline(always)]
fn hexadecimal(word: &[u8]) -> Option<u64> {
    let digits = word.strip_prefix(b"0x").or(word.strip_prefix(b"0X")).unwrap_or(word);
    let append = |value: u64, &byte: &u8| {
        Some(value << 4 | u64::from(HEX_DIGITS[usize::from(byte)]?)).filter(|_| value >> 60 == 0)
    };
    digits.iter().try_fold(0, append).filter(|_| !digits.is_empty())
}
