//! Separates frames from the console text that they are mixed with.

use super::wire::{CRC_START, END, MAX_FRAME, START, check_bytes, crc};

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
}

impl Splitter {
    pub fn push(&mut self, mut bytes: &[u8], mut each: impl FnMut(Token)) {
        while let Some(&first) = bytes.first() {
            let is_inside = !self.frame.is_empty();
            let run = |belongs: fn(u8) -> bool| bytes.iter().take_while(|&&b| belongs(b)).count();
            let taken = match first {
                START => {
                    self.abandon(&mut each);
                    self.frame.push(START);
                    1
                }
                END if is_inside => {
                    self.frame.push(END);
                    let token =
                        if passes_check(&self.frame) { Token::Frame } else { Token::Damaged };
                    each(token(&self.frame));
                    self.frame.clear();
                    1
                }
                // No writer sends 0xfe or 0xff, but a noisy line does.
                END.. => 1,
                0x80.. if is_inside => {
                    let length = run(|byte| (0x80..START).contains(&byte));
                    let length = length.min(MAX_FRAME - self.frame.len());
                    self.frame.extend(&bytes[..length]);
                    if self.frame.len() == MAX_FRAME {
                        self.abandon(&mut each);
                    }
                    length
                }
                _ => {
                    let length = if is_inside { run(|b| b < 0x80) } else { run(|b| b < START) };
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

    fn abandon(&mut self, each: &mut impl FnMut(Token)) {
        if self.is_inside_frame() {
            each(Token::Damaged(&self.frame));
            self.frame.clear();
        }
    }
}

/// What lies between a frame's start and its check.
pub(super) fn body(frame: &[u8]) -> &[u8] {
    frame.get(1..frame.len().saturating_sub(4)).unwrap_or_default()
}

fn passes_check(frame: &[u8]) -> bool {
    let body = body(frame);
    let check = check_bytes(body.iter().fold(CRC_START, |sum, &byte| crc(sum, byte)));
    !body.is_empty() && frame[1 + body.len()..].starts_with(&check)
}
