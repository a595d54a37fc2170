//! Samples as text: `KRAY CPU ADDRESS...` anywhere in a line of any log.

use super::items::Item;
use super::wire::{Caller, MAGIC, Sample, StackEnd};

/// A longer line is taken as several, so that a file with no line ends needs no more memory.
const MAX_LINE: usize = 1 << 20;
const ESCAPE: u8 = 0x1b;

#[derive(Default)]
pub struct Lines {
    line: Vec<u8>,
    callers: Vec<Caller>,
}

impl Lines {
    pub fn push(&mut self, mut text: &[u8], each: &mut impl FnMut(Item)) {
        while let Some(end) = memchr::memchr2(b'\n', b'\r', text) {
            self.line.extend(&text[..end]);
            self.end_line(each);
            text = &text[end + 1..];
        }
        self.line.extend(text);
        if self.line.len() > MAX_LINE {
            self.end_line(each);
        }
    }

    pub fn end_line(&mut self, each: &mut impl FnMut(Item)) {
        let Self { line, callers } = self;
        if line.contains(&MAGIC[0]) {
            clean(line);
            let mut starts = memchr::memmem::find_iter(line, &MAGIC).peekable();
            while let Some(start) = starts.next() {
                let end = starts.peek().copied().unwrap_or(line.len());
                if let Some(item) = parse(&line[start + MAGIC.len()..end], callers) {
                    each(item);
                }
            }
        }
        line.clear();
    }
}

/// Removes escape sequences and control characters. Frames may share the log, so it cannot be
/// decoded as text; without its NULs, a line in UTF-16 is read too.
fn clean(line: &mut Vec<u8>) {
    let mut is_escaped = false;
    line.retain(|&byte| {
        let was_escaped = is_escaped;
        is_escaped = byte == ESCAPE || was_escaped && !byte.is_ascii_alphabetic();
        !was_escaped && (byte == b'\t' || !byte.is_ascii_control())
    });
}

/// `None` if what follows `KRAY` was never meant as a sample.
fn parse<'a>(rest: &[u8], callers: &'a mut Vec<Caller>) -> Option<Item<'a>> {
    let rest = String::from_utf8_lossy(rest);
    // A log in JSON or CSV has the line in quotes.
    let rest = rest.strip_prefix(char::is_whitespace)?.split(['"', '\\']).next()?;
    let mut words = rest.split_whitespace().filter(|word| !word.contains('='));
    let cpu = words.next()?.parse().ok()?;
    let mut addresses = words.map_while(|word| {
        let digits = word.strip_prefix("0x").or(word.strip_prefix("0X")).unwrap_or(word);
        let is_plain = digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        u64::from_str_radix(digits, 16).ok().filter(|_| is_plain)
    });
    let Some(address) = addresses.next() else { return Some(Item::BadLine) };
    callers.clear();
    callers.extend(addresses.take_while(|&address| address != 0).map(Caller::returning_to));
    let end = if callers.is_empty() { StackEnd::NotWalked } else { StackEnd::Unknown };
    Some(Item::Plain(Sample { cpu, address, end, ..Sample::default() }, callers))
}
