//! The parts that JSON documents have in common.

use std::io::{self, Write};

use kernray_model::{Note, Object, Profile};
use serde_json::{Map, Value, json};

/// The version of every document's shape.
const SCHEMA: u32 = 1;

/// Writes a document with these fields.
pub fn write(
    out: &mut dyn Write,
    fields: impl IntoIterator<Item = (&'static str, Value)>,
) -> io::Result<()> {
    let fields = [("schema", SCHEMA.into())].into_iter().chain(fields);
    let document: Map<_, _> = fields.map(|(name, value)| (name.into(), value)).collect();
    serde_json::to_writer_pretty(&mut *out, &document)?;
    writeln!(out)
}

/// The same, between the count of a profile's samples and its notes.
pub fn write_about(
    out: &mut dyn Write,
    profile: &Profile,
    fields: impl IntoIterator<Item = (&'static str, Value)>,
) -> io::Result<()> {
    let samples = [("samples", json!(profile.recording.records))];
    let notes = [("notes", profile.notes().into_iter().map(note).collect())];
    write(out, samples.into_iter().chain(fields).chain(notes))
}

pub fn note(note: &Note) -> Value {
    json!({
        "code": note.code,
        "severity": note.severity.to_string(),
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
