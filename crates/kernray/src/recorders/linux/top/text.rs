//! `top --stdio`: the first rows of the text report, again and again.

use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use kernray_model::Profile;
use kernray_views::report::Report;

use super::watch::Watch;
use crate::options::TableOptions;
use crate::recorders::unix::interrupt;
use crate::relay::Relay;
use crate::{browser, output};

const DEFAULT_ROWS: usize = 20;
/// The lines of a table that are not rows.
const HEADING_LINES: usize = 4;
pub const CLEAR: &str = "\x1b[H\x1b[2J";

/// Returns the last profile, once the source ends or the user interrupts.
pub fn print(
    mut watch: Watch,
    options: &TableOptions,
    rows: Option<usize>,
) -> Result<Option<Profile>> {
    let interrupted = interrupt::catch()?;
    let (mut stdout, mut last) = (Relay::new(io::stdout()), None);
    loop {
        let end = watch.wait(|| interrupted.load(Relaxed))?;
        if let Some((profile, _)) = watch.profile()? {
            let text = render(&profile, &watch, options, rows)?;
            stdout.write_all(&text).context("cannot write to standard output")?;
            last = Some(profile);
        }
        if let Some(why) = end {
            let why = watch.conclude(why)?;
            if !interrupted.load(Relaxed) {
                output::say(&why);
            }
            return Ok(last);
        }
    }
}

fn render(
    profile: &Profile,
    watch: &Watch,
    options: &TableOptions,
    rows: Option<usize>,
) -> io::Result<Vec<u8>> {
    let has_stacks = profile.recording.events.iter().any(|event| event.has_stacks);
    let query =
        options.query(profile.recording.machines.len(), has_stacks, watch.refresh.filter.clone());
    let mut tables = query.run(profile);
    let screen = terminal_size::terminal_size_of(io::stdout()).filter(|_| browser::is_possible());
    let height = screen.map(|(_, height)| usize::from(height.0).saturating_sub(2));
    let fitting =
        height.map(|height| (height / tables.len().max(1)).saturating_sub(HEADING_LINES).max(1));
    for table in &mut tables {
        table.rows.truncate(rows.or(fitting).unwrap_or(DEFAULT_ROWS));
    }
    let report = Report { profile, query: &query, tables: &tables, layout: &options.layout() };
    let (before, after) = if screen.is_some() { (CLEAR, "") } else { ("", "\n") };
    let mut text = Vec::from(before);
    report.write_text(&mut text, output::look())?;
    text.extend(after.bytes());
    Ok(text)
}
