//! Separates frames from the console text that they are mixed with.

use super::check::crc_of;
use super::swar::{at_least, run_length};
use super::wire::{END, MAX_FRAME, START, check_bytes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// Bytes that are in no frame. After damage, or before the first start, some are junk.
    Text(&'a [u8]),
    /// A frame that passed its check, markers and all.
    Frame(&'a [u8]),
    /// What was begun as a frame and failed. Splitting these bytes again fails in the same way.
    Damaged(&'a [u8]),
}

/// Takes a stream in chunks of any size.
#[derive(Default)]
pub struct Splitter {
    /// Empty between frames.
    frame: Vec<u8>,
    is_checked: bool,
}

impl Splitter {
    /// One that goes on from where this one is. `is_checked` if all of its frames are known to pass.
    pub(super) fn fork(&self, is_checked: bool) -> Self {
        Self { frame: self.frame.clone(), is_checked }
    }

    pub fn push(&mut self, mut bytes: &[u8], mut each: impl FnMut(Token)) {
        while let Some(&first) = bytes.first() {
            let is_inside = self.is_inside_frame();
            let taken = match first {
                START => {
                    self.abandon(&mut each);
                    if let Some(frame) = unbroken_frame(bytes) {
                        each(self.token(frame));
                        frame.len()
                    } else {
                        self.frame.push(START);
                        1
                    }
                }
                END if is_inside => {
                    self.frame.push(END);
                    each(self.token(&self.frame));
                    self.frame.clear();
                    1
                }
                // No writer sends 0xfe or 0xff, but a noisy line does.
                END.. => 1,
                0x80.. if is_inside => {
                    let length = symbols(bytes).min(MAX_FRAME - self.frame.len());
                    self.frame.extend(&bytes[..length]);
                    if self.frame.len() == MAX_FRAME {
                        self.abandon(&mut each);
                    }
                    length
                }
                _ => {
                    let length = if is_inside {
                        run_length(bytes, |word| word)
                    } else {
                        run_length(bytes, |word| word & at_least(word, START))
                    };
                    each(Token::Text(&bytes[..length]));
                    length
                }
            };
            bytes = &bytes[taken..];
        }
    }

    /// Whether a frame has begun and not ended.
    pub fn is_inside_frame(&self) -> bool {
        !self.frame.is_empty()
    }

    pub(super) fn pending(&self) -> usize {
        self.frame.len()
    }

    /// Another frame begins.
    #[inline]
    pub(super) fn abandon(&mut self, each: &mut impl FnMut(Token)) {
        if self.is_inside_frame() {
            each(Token::Damaged(&self.frame));
            self.frame.clear();
        }
    }

    #[inline]
    fn token<'a>(&self, frame: &'a [u8]) -> Token<'a> {
        let is_sound = self.is_checked || passes_check(frame);
        if is_sound { Token::Frame(frame) } else { Token::Damaged(frame) }
    }
}

/// The frame that `bytes` begin with, if it ends in them and has nothing else inside it.
#[inline]
pub(super) fn unbroken_frame(bytes: &[u8]) -> Option<&[u8]> {
    let end = 1 + symbols(bytes.strip_prefix(&[START])?);
    bytes.get(..=end).filter(|frame| frame[end] == END && end < MAX_FRAME)
}

/// How many bytes at the start are neither text nor markers.
#[inline]
fn symbols(bytes: &[u8]) -> usize {
    run_length(bytes, |word| !word | at_least(word, START))
}

/// What lies between a frame's start and its check.
#[inline]
pub(super) fn body(frame: &[u8]) -> &[u8] {
    frame.get(1..frame.len().saturating_sub(4)).unwrap_or_default()
}

pub(super) fn passes_check(frame: &[u8]) -> bool {
    let body = body(frame);
    !body.is_empty() && frame[1 + body.len()..].starts_with(&check_bytes(crc_of(body)))
}
