//! Results go to standard output or a file, and everything else to standard error.

use std::env;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result};
use kernray_model::Note;
use kernray_views::{Look, escaped, notes};

use crate::exit::usage;

pub fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    write(&mut out).and_then(|()| out.flush()).context("cannot write to standard output")
}

/// To standard output if there is no path, or it is `-`.
pub fn to_file(
    path: Option<&Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    match path.filter(|&path| path != Path::new("-")) {
        Some(path) => kernray_files::replace(path, write)
            .with_context(|| format!("cannot write {}", path.display())),
        None => to_stdout(write),
    }
}

/// For a result that is not text, with `path` as for [`to_file`].
pub fn refuse_terminal(path: Option<&Path>) -> Result<()> {
    if path.is_none_or(|path| path == Path::new("-")) && io::stdout().is_terminal() {
        return Err(usage("the result is not text; pipe it on, or name a file with `-o FILE`"));
    }
    Ok(())
}

/// How to draw for standard output.
pub fn look() -> Look {
    let columns = env::var("COLUMNS").ok().and_then(|text| text.parse().ok());
    let screen = || terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0);
    let width = columns.filter(|&columns| columns > 0).or_else(screen).map(usize::from);
    Look { width, colour: has_colour(&io::stdout()) }
}

fn has_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// One line on standard error. If that cannot be written, there is nowhere left to complain.
pub fn say(message: &str) {
    let _ = writeln!(io::stderr(), "kernray: {}", escaped(message));
}

/// The most important notes, or all of them, on standard error.
pub fn show_notes(notes: &[&Note], all: bool) {
    let write = if all { notes::write_all } else { notes::write_top };
    to_stderr(|out, look| write(out, notes, look));
}

pub fn to_stderr(write: impl FnOnce(&mut dyn Write, Look) -> io::Result<()>) {
    let look = Look { width: None, colour: has_colour(&io::stderr()) };
    let _ = write(&mut BufWriter::new(io::stderr()), look);
}
