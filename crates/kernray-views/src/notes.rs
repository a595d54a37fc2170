//! Findings and their fixes. Lines are never wrapped, so that a fix can be copied and run.

use std::io::{self, Write};

use kernray_model::{Note, Severity};

use crate::text::{Look, Tone, escaped};

const FEW: usize = 3;
/// These qualify what was just shown, so nobody may miss them.
const ALWAYS: [&str; 3] = ["unverified", "offset-inferred", Note::NO_MATCH];

pub fn write_all(out: &mut dyn Write, notes: &[&Note], look: Look) -> io::Result<()> {
    for note in notes {
        let (word, tone) = match note.severity {
            Severity::Info => ("note:", Tone::Strong),
            Severity::Warning => ("warning:", Tone::Doubtful),
        };
        let (message, code) = (escaped(&note.message), format!("[{}]", note.code));
        writeln!(out, "{} {message} {}", look.paint(tone, word), look.paint(Tone::Faint, &code))?;
        if let Some(fix) = &note.fix {
            writeln!(out, "  {} {}", look.paint(Tone::Advice, "fix:"), escaped(fix))?;
        }
    }
    Ok(())
}

/// The first few of notes that are in order of importance.
pub fn write_top(out: &mut dyn Write, notes: &[&Note], look: Look) -> io::Result<()> {
    let (first, rest) = notes.split_at(notes.len().min(FEW));
    let (always, hidden): (Vec<&Note>, Vec<&Note>) =
        rest.iter().partition(|note| ALWAYS.contains(&note.code));
    write_all(out, &[first, &always].concat(), look)?;
    if !hidden.is_empty() {
        writeln!(out, "{} more: run `kernray explain`", hidden.len())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubt_is_never_among_the_hidden_notes() {
        let codes = ["a", "b", "c", "d", "unverified", "e"];
        let notes = codes.map(|code| Note::info(code, "m"));
        let text = crate::fixture::text(|out| write_top(out, &notes.each_ref(), Look::default()));
        assert!(text.ends_with("[c]\nnote: m [unverified]\n2 more: run `kernray explain`\n"));
    }
}
