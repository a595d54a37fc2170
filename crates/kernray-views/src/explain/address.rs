//! The whole derivation of one address.

use std::io::{self, Write};

use kernray_model::{FrameId, LinkAddress, Location, Mapping, Profile, Reason, RuntimeAddress};
use serde_json::{Value, json};

use super::provenance::{self, FieldWriter};
use crate::text::{Look, Tone, escaped};
use crate::{label, notes};

/// One thing that an address may be: a frame that was resolved for the purpose.
pub struct Interpretation {
    pub frame: FrameId,
    pub mapping: Option<Mapping>,
}

pub struct Derivation<'a> {
    pub profile: &'a Profile,
    pub address: RuntimeAddress,
    pub interpretations: &'a [Interpretation],
}

impl Derivation<'_> {
    pub fn write_text(&self, out: &mut dyn Write, verbose: bool, look: Look) -> io::Result<()> {
        for it in self.interpretations {
            self.write_one(&mut FieldWriter { out, look, verbose }, it)?;
        }
        // The notes are about the whole recording; only those on the same fault can help here.
        let reason = |it: &Interpretation| self.profile.names.leaf(it.frame).function.err();
        let codes: Vec<_> =
            self.interpretations.iter().filter_map(reason).map(Reason::code).collect();
        let mut notes = self.profile.notes();
        notes.retain(|note| codes.contains(&note.code));
        notes::write_top(out, &notes, look)
    }

    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let places = self.interpretations.iter().map(|it| self.json(it)).collect();
        let body = [("address", json!(self.address.to_string())), ("places", places)];
        crate::json::write_about(out, self.profile, body)
    }

    fn write_one(&self, fields: &mut FieldWriter, it: &Interpretation) -> io::Result<()> {
        let Profile { recording, names } = self.profile;
        let (frame, leaf) = (recording.frames[it.frame], names.leaf(it.frame));
        let (role, object) = (recording.machines[frame.machine].role, &names.objects[leaf.object]);
        let heading = format!("{} on {role}, in {}", self.address, escaped(&object.name));
        writeln!(fields.out, "{}", fields.look.paint(Tone::Strong, &heading))?;

        if let Some(Mapping { range, pid, .. }) = &it.mapping {
            let whose = pid.map_or("the kernel".into(), |pid| format!("process {pid}"));
            let mapping = format!("{} to {} in {whose}", range.start, range.end);
            fields.field("mapping", Tone::Faint, &mapping)?;
        }
        if let Location::File(_, offset) = frame.location {
            fields.field("file offset", Tone::Faint, &offset.to_string())?;
        }
        fields.provenance(object)?;
        if let Some(address) = self.link_address(it) {
            fields.field("linked at", Tone::Faint, &address.to_string())?;
        }
        for symbolized in names.symbolized(it.frame) {
            let function = match symbolized.function {
                Ok(id) => &names.functions[id],
                Err(reason) => {
                    fields.field("unnamed", Tone::Doubtful, reason.code())?;
                    continue;
                }
            };
            if function.inlined {
                fields.field("inlined", Tone::Strong, &function.name)?;
            } else {
                let name = format!("{}+{:#x}", function.name, names.offset(it.frame));
                fields.field("function", Tone::Strong, &name)?;
            }
            if !function.aliases.is_empty() {
                fields.field("  aliases", Tone::Faint, &function.aliases.join(", "))?;
            }
            if let Some(line) = &symbolized.line {
                fields.field("  line", Tone::Faint, &label::line(line))?;
            }
        }
        writeln!(fields.out)
    }

    fn json(&self, it: &Interpretation) -> Value {
        let Profile { recording, names } = self.profile;
        let (frame, leaf) = (recording.frames[it.frame], names.leaf(it.frame));
        let object = &names.objects[leaf.object];
        let function = leaf.function.ok().map(|id| &names.functions[id]);
        let mapping = it.mapping.as_ref().map(|Mapping { range, pid, .. }| {
            json!({ "start": range.start.to_string(), "end": range.end.to_string(), "pid": pid })
        });
        let is_in_file = matches!(frame.location, Location::File(..));
        let mut value = json!({
            "machine": recording.machines[frame.machine].role.to_string(),
            "dso": object.name,
            "mapping": mapping,
            "file_offset": is_in_file.then(|| format!("{:#x}", frame.location.number())),
            "link_address": self.link_address(it).map(|address| address.to_string()),
            "sym": function.map(|function| &function.name),
            "offset": function.map(|_| names.offset(it.frame)),
            "aliases": function.map_or(&[][..], |function| &function.aliases),
            "file": leaf.line.as_ref().map(|line| &*line.file),
            "line": leaf.line.as_ref().map(|line| line.number),
            "reason": leaf.function.err().map(|reason| reason.code()),
        });
        provenance::add_json(&mut value, object);
        value
    }

    fn link_address(&self, it: &Interpretation) -> Option<LinkAddress> {
        let names = &self.profile.names;
        let (real, offset) = (names.symbolized(it.frame).last()?, names.offset(it.frame));
        match real.function {
            Ok(id) => Some(LinkAddress(names.functions[id].address.0.wrapping_add(offset))),
            Err(_) => Some(names.objects[real.object].source()?.1.shift?.undo(self.address)),
        }
    }
}
