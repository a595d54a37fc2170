//! What a recording says about how it was made.

use std::io::{self, Write};

use itertools::Itertools;
use kernray_model::Recording;
use serde_json::Value;

use crate::json;
use crate::text::escaped;

const RULE: &str = "# ========";

/// As comments, which the tools that read perf's text pass over. Some know it by the first.
pub fn write_text(out: &mut dyn Write, recording: &Recording) -> io::Result<()> {
    let facts = facts(recording);
    let width = facts.iter().map(|(title, _)| title.len()).max().unwrap_or(0);
    writeln!(out, "{RULE}")?;
    for (title, value) in facts {
        writeln!(out, "# {title:width$} : {}", escaped(&value))?;
    }
    writeln!(out, "{RULE}\n#")
}

pub fn write_json(out: &mut dyn Write, recording: &Recording) -> io::Result<()> {
    json::write(out, [("header", json(recording))])
}

pub(crate) fn json(recording: &Recording) -> Value {
    facts(recording).into_iter().map(|(title, value)| (title.replace(' ', "_"), value)).collect()
}

pub(crate) fn facts(recording: &Recording) -> Vec<(&'static str, String)> {
    let Recording { header, machines, events, .. } = recording;
    let events = events.iter().map(|event| &event.name).join(", ");
    let mut facts = header.facts.clone();
    facts.extend([("machines", machines.iter().join(", ")), ("events", events)]);
    if let Some(span) = &header.span {
        let (start, end) = (*span.start() as f64 / 1e9, *span.end() as f64 / 1e9);
        facts.push(("sampled", format!("{start:.6} s to {end:.6} s")));
    }
    facts
}
