//! The format keeps a table as an array for each column. These write the long ones quickly.

use std::io::{self, Write};

/// Text is handed on in pieces of about this size.
const PIECE: usize = 32 << 10;

/// Writes `"name":[...],`.
pub fn write_column<T>(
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

/// Writes a column with one value throughout.
pub fn write_constant(out: &mut dyn Write, name: &str, value: &str, rows: usize) -> io::Result<()> {
    write_column(out, name, 0..rows, |text, _| text.extend_from_slice(value.as_bytes()))
}

pub fn push_integer(text: &mut Vec<u8>, number: impl itoa::Integer) {
    text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

pub fn push_optional(text: &mut Vec<u8>, number: Option<impl itoa::Integer>) {
    match number {
        Some(number) => push_integer(text, number),
        None => text.extend_from_slice(b"null"),
    }
}
