//! `/tmp/perf-PID.map`, in which a JIT compiler lists its code: `ADDRESS SIZE NAME`.

use std::collections::BTreeMap;

use super::text::{hex, lines, word};
use crate::table::{SymbolBinding, SymbolTable, TableBuilder};

fn parse_line(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let (address, rest) = word(line);
    let (size, name) = word(rest);
    Some((hex(address)?, hex(size)?, name)).filter(|_| !name.is_empty())
}

/// Whether a line that parses as an entry is rather one of `nm`'s, or of an lld map without its
/// heading. In `ADDRESS b NAME` only the context tells a size from `nm`'s letter.
fn is_another_kind(line: &[u8], has_code_letters: bool) -> bool {
    let (address, rest) = word(line);
    let (size, name) = word(rest);
    let (first, rest) = word(name);
    // `nm` pads its numbers to the word size. So may Python seem to, whose sizes have one digit.
    let is_padded = |number: &[u8]| matches!(number.len(), 8 | 16);
    let is_nm = match (size, first) {
        ([b'A'..=b'F'], _) => true,
        ([b'a'..=b'f'], _) => has_code_letters || is_padded(address) && !name.starts_with(b"py::"),
        (_, &[letter]) if letter.is_ascii_alphabetic() && !rest.is_empty() => {
            is_padded(size) || b"TtWw".contains(&letter)
        }
        _ => false,
    };
    is_nm || hex(first).and(hex(word(rest).0)).is_some()
}

pub fn looks_like(head: &[u8]) -> bool {
    let has_code_letters = lines(head).any(|line| matches!(word(word(line).1).0, b"T" | b"t"));
    let is_typical =
        |line: &&[u8]| parse_line(line).is_some() && !is_another_kind(line, has_code_letters);
    2 * lines(head).filter(is_typical).count() >= lines(head).count().max(1)
}

pub fn parse(text: &[u8]) -> SymbolTable {
    const MOST_NAMES: usize = 4;
    let mut functions = BTreeMap::<u64, (u64, Vec<&[u8]>)>::new();
    for (address, size, name) in lines(text).filter_map(parse_line) {
        let (longest, names) = functions.entry(address).or_default();
        *longest = size.max(*longest);
        if !names.contains(&name) && names.len() < MOST_NAMES {
            names.push(name);
        }
    }
    let mut builder = TableBuilder::default();
    for (address, (size, names)) in functions {
        // The file has no times, so of memory that was reused we cannot tell which use was sampled.
        builder.add_code(address, size.max(1), &names.join(&b" or "[..]), SymbolBinding::Global);
    }
    builder.finish()
}
