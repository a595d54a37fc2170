//! lld's map, a table that lists local symbols too, and gives sizes:
//!
//! ```text
//!    VMA      LMA     Size Align Out     In      Symbol
//! 100000   100000       54     4 .text
//! 100000   100000       20     4         main.o:(.text)
//! 100000   100000       20     1                 main
//! 100054   100054        0     1         _etext = .
//! ```

use std::cmp::Reverse;

use super::{Assignment, Map, MapSymbol, Section, split_word};

/// How many numbers begin each row, if `header` is lld's. There was no LMA before version 7.
pub fn number_columns(header: &str) -> Option<usize> {
    match header.split_whitespace().collect::<Vec<_>>()[..] {
        ["VMA", "LMA", "Size", "Align", "Out", "In", "Symbol"] => Some(4),
        ["Address", "Size", "Align", "Out", "In", "Symbol"] => Some(3),
        _ => None,
    }
}

pub fn parse(text: &str, columns: usize) -> Map<'_> {
    let mut map = Map::default();
    let mut inputs: Vec<(Section, Vec<Row>)> = Vec::new();
    let mut has_thumb = false;
    for row in text.lines().filter_map(|line| Row::parse(line, columns)) {
        if row.indent >= 16 {
            has_thumb |= mapping_symbol(row.text) == Some("t");
            let is_label = mapping_symbol(row.text).is_some() || row.text.starts_with(".L");
            if !is_label && let Some((_, symbols)) = inputs.last_mut() {
                symbols.push(row);
            }
        } else if let Some(assignment) = Assignment::parse(row.text) {
            // The row shows the location counter, whatever value is assigned.
            if assignment.is_here() {
                map.assignments.push((row.address, assignment));
            }
        } else if row.indent == 0 && !row.text.contains(' ') {
            map.outputs.push(Section::output(row.text, row.address, row.size));
        } else if let Some((_file, name)) = row.text.rsplit_once(":(")
            && let Some(output) = map.outputs.last_mut()
        {
            let name = name.trim_end_matches(')');
            inputs.push((Section::input(name, row.address, row.size, output), Vec::new()));
        }
    }

    for (section, mut rows) in inputs {
        if has_thumb && section.is_code {
            rows.iter_mut().for_each(|row| row.address &= !1);
        }
        rows.sort_by_key(|row| (row.address, Reverse(row.size)));
        map.symbols.extend(symbols(section, &rows));
    }
    map
}

/// Assembly often gives no size. Such a label runs to the next, unless it is within a function.
fn symbols(section: Section, rows: &[Row]) -> impl Iterator<Item = MapSymbol> {
    let starts: Vec<u64> = rows.iter().map(|row| row.address).collect();
    let mut covered = 0;
    rows.iter().map(move |&Row { address, size, text, .. }| {
        let is_open = size == 0 && address >= covered;
        covered = covered.max(address.saturating_add(size));
        let size = if is_open { section.span(address, &starts) } else { size };
        MapSymbol { address, size, name: text.to_owned(), is_code: section.is_code, exact: true }
    })
}

/// The letter of a symbol such as `$t.1`, which marks a change of instruction set on ARM or RISC-V.
fn mapping_symbol(name: &str) -> Option<&str> {
    let (letter, rest) = name.strip_prefix('$')?.split_at_checked(1)?;
    let is_bare = rest.is_empty() || rest.starts_with('.') || rest.starts_with("rv");
    ("adtx".contains(letter) && is_bare).then_some(letter)
}

struct Row<'a> {
    address: u64,
    size: u64,
    /// Zero under `Out`, 8 under `In` and 16 under `Symbol`.
    indent: usize,
    text: &'a str,
}

impl<'a> Row<'a> {
    fn parse(mut line: &'a str, columns: usize) -> Option<Self> {
        let mut numbers = [0; 4];
        for number in &mut numbers[..columns] {
            let word;
            (word, line) = split_word(line);
            *number = u64::from_str_radix(word, 16).ok()?;
        }
        let line = line.strip_prefix(' ')?.trim_end();
        let text = line.trim_start();
        let (address, size) = (numbers[0], numbers[columns - 2]);
        (!text.is_empty()).then_some(Self { address, size, indent: line.len() - text.len(), text })
    }
}
