//! The format keeps a table as an array for each column. These write the long ones quickly.

use std::io::{self, Write};

/// Text is handed on in pieces of about this size.
const PIECE: usize = 32 << 10;

/// Writes `"name":[...],`.
fn write_column<T>(
    out: &mut dyn Write,
    name: &str,
    items: impl IntoIterator<Item = T>,
    mut push: impl FnMut(&mut Vec<u8>, T),
) -> io::Result<()> {
    let mut text = format!("\"{name}\":[").into_bytes();
    for item in items {
        if text.len() > PIECE {
            out.write_all(&text)?;
            text.clear();
        }
        push(&mut text, item);
        text.push(b',');
    }
    text.pop_if(|last| *last == b',');
    text.extend_from_slice(b"],");
    out.write_all(&text)
}

/// Writes a column of numbers, in which `None` is null.
pub fn write_numbers<N: itoa::Integer>(
    out: &mut dyn Write,
    name: &str,
    numbers: impl IntoIterator<Item = Option<N>>,
) -> io::Result<()> {
    write_column(out, name, numbers, |text, number| match number {
        Some(number) => text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        None => text.extend_from_slice(b"null"),
    })
}

/// Ends a table with columns that have one value throughout, and its length.
pub fn end_table(out: &mut dyn Write, constants: &[(&str, &str)], rows: usize) -> io::Result<()> {
    for (name, value) in constants {
        write_column(out, name, 0..rows, |text, _| text.extend_from_slice(value.as_bytes()))?;
    }
    write!(out, r#""length":{rows}}},"#)
}
