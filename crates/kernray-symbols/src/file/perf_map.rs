//! `/tmp/perf-PID.map`, in which a JIT compiler lists its code: `ADDRESS SIZE NAME`.

use std::collections::BTreeMap;

use super::text::{hex, lines, word};
use crate::table::{SymbolBinding, SymbolTable, TableBuilder};

fn parse_line(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let (address, rest) = word(line);
    let (size, name) = word(rest);
    Some((hex(address)?, hex(size)?, name)).filter(|_| !name.is_empty())
}

/// `nm -S` has a letter after the size, and in plain `nm` the letters a to d read as sizes. An
/// lld map without its heading goes on with more numbers.
pub fn looks_like(head: &[u8]) -> bool {
    let is_typical = |line: &[u8]| {
        let size = word(word(line).1).0;
        parse_line(line).is_some_and(|(_, _, name)| {
            let (first, rest) = word(name);
            let is_numbers = hex(first).and(hex(word(rest).0)).is_some();
            first.len() > 1 && !is_numbers && !matches!(size, [b'A'..=b'z'])
        })
    };
    2 * lines(head).filter(|line| is_typical(line)).count() >= lines(head).count().max(1)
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
