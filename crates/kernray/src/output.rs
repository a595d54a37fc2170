//! Results go to standard output or a file, and everything else to standard error.

use std::env;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;
use std::sync::{Mutex, OnceLock, PoisonError};

use anyhow::{Context, Result};
use kernray_model::Note;
use kernray_views::{Look, escaped, notes};

use crate::exit::usage;
use crate::pager::Pager;
use crate::relay::Relay;

/// What standard error goes through while a recorder runs.
static STDERR: OnceLock<Mutex<Relay>> = OnceLock::new();

pub fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    write(&mut out).and_then(|()| out.flush()).context("cannot write to standard output")
}

/// The same, but text for people goes through the pager on a terminal.
pub fn paged(is_text: bool, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    match is_text.then(Pager::start).flatten() {
        Some(pager) => pager.show(write),
        None => to_stdout(write),
    }
}

/// To standard output if there is no path, or it is `-`.
pub fn to_file(
    path: Option<&Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    match path.filter(|&path| path != Path::new("-")) {
        Some(path) => kernray_files::replace(path, write)
            .with_context(|| format!("cannot write {}", path.display()))
            .inspect(|()| say_who_can_read(path)),
        None => to_stdout(write),
    }
}

/// Under sudo, a new file is of no use to the user who asked for it.
pub fn say_who_can_read(path: &Path) {
    #[cfg(unix)]
    if let Ok(user) = env::var("SUDO_USER")
        && let Ok(file) = path.metadata()
    {
        use std::os::unix::fs::MetadataExt;

        use kernray_model::words::shell_word;
        if user != "root" && file.is_file() && file.uid() == 0 && file.mode() & 0o044 == 0 {
            let path = path.to_string_lossy();
            let chown = format!("sudo chown {} {}", shell_word(&user), shell_word(&path));
            say(&format!("only root can read {path}; read it with sudo too, or run `{chown}`"));
        }
    }
    #[cfg(not(unix))]
    let _ = path;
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
    to_stderr(|out, _| writeln!(out, "kernray: {}", escaped(message)));
}

/// The most important notes, or all of them, on standard error.
pub fn show_notes(notes: &[&Note], all: bool) {
    let write = if all { notes::write_all } else { notes::write_top };
    to_stderr(|out, look| write(out, notes, look));
}

pub fn to_stderr(write: impl FnOnce(&mut dyn Write, Look) -> io::Result<()>) {
    let look = Look { width: None, colour: has_colour(&io::stderr()) };
    let mut text = Vec::new();
    write(&mut text, look).ok();
    match STDERR.get() {
        Some(relay) => relay.lock().unwrap_or_else(PoisonError::into_inner).offer(&text),
        None => _ = io::stderr().write_all(&text),
    }
}

/// From now on, writing to standard error never blocks.
pub fn relay_stderr() {
    STDERR.get_or_init(|| Relay::new(io::stderr()).into());
}

/// Waits until standard error has been written.
pub fn finish() {
    if let Some(relay) = STDERR.get() {
        relay.lock().unwrap_or_else(PoisonError::into_inner).flush().ok();
    }
}
