//! The busiest functions of a recording that has just been made.

use std::path::Path;

use anyhow::Result;
use kernray_model::Detail;
use kernray_model::query::{Key, Query};
use kernray_model::words::shell_word;
use kernray_views::report::Report;

use crate::input::Input;
use crate::options::SymbolOptions;
use crate::output;

const ROWS: usize = 10;

/// On standard error, since standard output is the guest's console.
pub fn show(path: &Path, symbols: &SymbolOptions) -> Result<()> {
    let input = Input::open(path)?;
    let search = symbols.search_for(&input)?;
    let query = Query { keys: vec![Key::Comm, Key::Dso, Key::Sym], ..Query::default() };
    let detail = Detail { comms: true, ..Detail::default() };
    let profile = symbols.resolve(input.read(&detail)?, &search);
    let mut tables = query.run(profile);
    tables.iter_mut().for_each(|table| table.rows.truncate(ROWS));
    let (query, tables) = (&query, &tables);
    let report = Report { profile, query, tables, counts: true, sources: false, header: false };
    output::to_stderr(|out, look| report.write_text(out, look));
    output::show_notes(&profile.notes(), false);

    let named = path.to_string_lossy();
    let named =
        if named == "profile.kray" { "".into() } else { format!(" {}", shell_word(&named)) };
    output::say(&format!("`kernray report{named}` shows the rest, with call stacks"));
    Ok(())
}
