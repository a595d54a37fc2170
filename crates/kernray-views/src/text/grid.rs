//! Aligned columns that fit a screen.

use std::borrow::Cow;
use std::io::{self, Write};
use std::iter::repeat_n;
use std::ops::Range;

use itertools::Itertools;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{Look, Tone, escaped, shortened};

const GAP: usize = 2;
/// Below this a name says nothing, and a line that wraps is the lesser evil.
const NARROWEST: usize = 8;

/// How many cells of a terminal the text takes.
pub fn width(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.width() }
}

/// The text, or as much of its start as fits in `room` with an ellipsis.
pub fn elided(text: &str, room: usize) -> Cow<'_, str> {
    let room = room.max(NARROWEST);
    if width(text) <= room {
        return text.into();
    }
    let mut used = 1;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= room
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

pub struct Column {
    heading: &'static str,
    /// Numbers stand to the right and are never cut.
    is_number: bool,
    /// Fits a cell into so much room.
    fit: fn(&str, usize) -> Cow<'_, str>,
    /// The cells' texts, one after another.
    text: String,
    cells: Vec<(Range<usize>, Tone)>,
    width: usize,
}

impl Column {
    pub fn numbers(heading: &'static str, cells: impl Iterator<Item = (String, Tone)>) -> Self {
        Self { is_number: true, ..Self::names(heading, cells) }
    }

    pub fn functions(heading: &'static str, cells: impl Iterator<Item = (String, Tone)>) -> Self {
        Self { fit: shortened, ..Self::names(heading, cells) }
    }

    pub fn names(heading: &'static str, cells: impl Iterator<Item = (String, Tone)>) -> Self {
        let (mut text, mut widest) = (String::new(), heading.len());
        let add = |(cell, tone): (String, Tone)| {
            let start = text.len();
            text += &escaped(&cell);
            widest = widest.max(width(&text[start..]));
            (start..text.len(), tone)
        };
        let cells = cells.map(add).collect();
        Self { heading, is_number: false, fit: elided, text, cells, width: widest }
    }
}

pub struct Grid {
    columns: Vec<Column>,
    look: Look,
    separator: Option<String>,
}

impl Grid {
    /// Narrows the widest columns of names until the grid fits.
    pub fn new(mut columns: Vec<Column>, look: Look) -> Self {
        let needed: usize = columns.iter().map(|column| column.width + GAP).sum();
        for _ in look.width.map_or(needed, |width| width + GAP)..needed {
            let names = columns.iter_mut().rev().filter(|column| !column.is_number).enumerate();
            let widest = names
                .filter(|(_, column)| column.width > NARROWEST)
                // The last is usually the function, which deserves twice the room of the others.
                .max_by_key(|(from_end, column)| column.width * if *from_end == 0 { 1 } else { 2 });
            let Some((_, widest)) = widest else { break };
            widest.width -= 1;
        }
        Self { columns, look, separator: None }
    }

    /// For `cut` and `awk`: no padding, and a dot wherever a cell holds the separator.
    pub fn separated(columns: Vec<Column>, separator: &str) -> Self {
        Self { columns, look: Look::default(), separator: Some(separator.into()) }
    }

    /// The headings, and then every row.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}", self.headings())?;
        let rows = self.columns.first().map_or(0, |column| column.cells.len());
        (0..rows).try_for_each(|index| writeln!(out, "{}", self.row(index)))
    }

    pub fn headings(&self) -> String {
        self.line(|column| (column.heading, Tone::Strong))
    }

    pub fn row(&self, index: usize) -> String {
        self.line(|it| (&it.text[it.cells[index].0.clone()], it.cells[index].1))
    }

    fn line<'a>(&'a self, cell: impl Fn(&'a Column) -> (&'a str, Tone)) -> String {
        if let Some(separator) = &self.separator {
            let text = |column| cell(column).0.trim().replace(separator, ".");
            return self.columns.iter().map(text).join(separator);
        }
        let mut line = String::with_capacity(128);
        for (index, column) in self.columns.iter().enumerate() {
            let (text, tone) = cell(column);
            let text = (column.fit)(text, column.width);
            let is_padded = column.is_number || index + 1 < self.columns.len();
            let room = if is_padded { column.width.saturating_sub(width(&text)) } else { 0 };
            let (before, after) = if column.is_number { (room, 0) } else { (0, room) };
            line.extend(repeat_n(' ', before));
            line.push_str(&self.look.paint(tone, &text));
            line.extend(repeat_n(' ', after + GAP));
        }
        line.truncate(line.trim_end().len());
        line
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(width: Option<usize>) -> [String; 3] {
        let cells = |texts: [&'static str; 2]| texts.map(|t| (t.into(), Tone::Plain)).into_iter();
        let columns = vec![
            Column::numbers("N", cells(["100", "7"])),
            Column::names("Object", cells(["日本語", "libc"])),
            Column::names("Function", cells(["a_rather_long_name", "f"])),
        ];
        let grid = Grid::new(columns, Look { width, colour: false });
        [grid.headings(), grid.row(0), grid.row(1)]
    }

    #[test]
    fn columns_align_by_what_the_screen_shows() {
        assert_eq!(
            lines(None),
            ["  N  Object  Function", "100  日本語  a_rather_long_name", "  7  libc    f"]
        );
    }

    #[test]
    fn the_longest_cells_give_way_and_numbers_never_do() {
        assert_eq!(lines(Some(23))[1], "100  日本語  a_rather_…");
        assert_eq!(lines(Some(1))[1], "100  日本語  a_rathe…");
    }
}
