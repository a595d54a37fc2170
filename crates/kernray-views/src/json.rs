//! The parts that JSON documents have in common.

use std::io::{self, Write};

use kernray_model::{Note, Object, Profile};
use serde_json::{Map, Value, json};

/// Writes `body`'s fields between those that every document starts and ends with.
pub fn write_document(
    out: &mut dyn Write,
    profile: &Profile,
    body: impl IntoIterator<Item = (&'static str, Value)>,
) -> io::Result<()> {
    let head = [("schema", json!(1)), ("samples", json!(profile.recording.records))];
    let notes = [("notes", profile.notes().into_iter().map(note).collect())];
    let fields = head.into_iter().chain(body).chain(notes);
    let document: Map<_, _> = fields.map(|(name, value)| (name.into(), value)).collect();
    serde_json::to_writer_pretty(&mut *out, &document)?;
    writeln!(out)
}

pub fn note(note: &Note) -> Value {
    json!({
        "code": note.code,
        "severity": note.severity.name(),
        "samples": note.samples,
        "message": note.message,
        "fix": note.fix,
    })
}

/// Where an object's names came from, or null.
pub fn source(object: &Object) -> Value {
    let Some((trial, source)) = object.source() else { return Value::Null };
    json!({
        "path": trial.path.to_string_lossy(),
        "kind": source.kind,
        "trust": source.trust.name(),
        "evidence": source.evidence,
        "shift": source.shift.map(|shift| shift.to_string()),
        "companions": source.companions.iter().map(|path| path.to_string_lossy()).collect::<Value>(),
    })
}
