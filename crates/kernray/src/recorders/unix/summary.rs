//! The busiest functions of a recording that has just been made.

use std::path::Path;

use anyhow::Result;
use kernray_model::Detail;
use kernray_model::query::{Key, Query};
use kernray_model::words::shell_word;
use kernray_symbols::Search;
use kernray_views::report::{Layout, Report};

use crate::input::Input;
use crate::options::{STREAM_FILE, StyleOptions, resolve};
use crate::output;

const ROWS: usize = 10;

/// On standard error, since standard output is the guest's console.
pub fn show(path: &Path, search: &Search) -> Result<()> {
    let input = Input::open(path)?;
    let detail = Detail { comms: true, ..Detail::default() };
    let (recording, bindings) = input.bind(&detail, search.clone())?;
    let machine = (recording.machines.len() > 1).then_some(Key::Machine);
    let keys = machine.into_iter().chain([Key::Comm, Key::Dso, Key::Sym]).collect();
    let query = Query { keys, ..Query::default() };
    let profile = resolve(recording, &bindings, StyleOptions::default().style());
    let named = path.to_string_lossy();
    let named = if named == STREAM_FILE { "".into() } else { format!(" {}", shell_word(&named)) };
    let mut tables = query.run(profile);
    tables.iter_mut().for_each(|table| table.rows.truncate(ROWS));
    let (query, tables) = (&query, &tables);
    let layout = &Layout { counts: true, ..Layout::default() };
    let report = Report { profile, query, tables, layout };
    output::to_stderr(|out, look| report.write_text(out, look));
    output::show_notes(&profile.notes(), false);

    if profile.recording.has_measurements() {
        output::say(&format!("`kernray spans{named}` shows what was measured"));
    }
    output::say(&format!("`kernray report{named}` shows the rest, with call stacks"));
    Ok(())
}
