//! Why one row of a report has the name that it has, or has none.

use std::io::{self, Write};

use kernray_model::{FunctionId, Note, ObjectId, Profile, Reason};

use super::provenance::FieldWriter;
use crate::notes;
use crate::text::{Look, Tone};

/// A row of a whole object has no `function`.
pub fn write_row(
    out: &mut dyn Write,
    profile: &Profile,
    id: ObjectId,
    function: Option<Result<FunctionId, Reason>>,
    look: Look,
) -> io::Result<()> {
    let Profile { recording, names } = profile;
    let object = &names.objects[id];
    let reason = function.and_then(Result::err);
    let explains = |note: &&Note| {
        note.objects.contains(&id)
            && (function.is_none() || reason.is_some_and(|reason| reason.code() == note.code))
    };
    let findings: Vec<_> = profile.notes().into_iter().filter(explains).collect();
    notes::write_all(out, &findings, look)?;
    if !findings.is_empty() {
        writeln!(out)?;
    }

    let heading = format!("{} on {}", object.name, recording.machines[object.machine].role);
    writeln!(out, "{}", look.paint_name(Tone::Strong, &heading))?;
    let mut fields = FieldWriter { out, look, verbose: true };
    match function.map(|function| function.map(|id| &names.functions[id])) {
        Some(Ok(function)) if function.inlined => {
            fields.field("inlined", Tone::Strong, &function.name)?
        }
        Some(Ok(function)) => {
            fields.field("function", Tone::Strong, &function.name)?;
            fields.field("  linked at", Tone::Faint, &function.address.to_string())?;
            if !function.aliases.is_empty() {
                fields.field("  aliases", Tone::Faint, &function.aliases.join(", "))?;
            }
        }
        Some(Err(reason)) => fields.field("unnamed", Tone::Doubtful, reason.code())?,
        None => {}
    }
    fields.provenance(object)
}
