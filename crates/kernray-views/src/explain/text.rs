use std::io::{self, Write};

use kernray_model::words::{counted, grouped};
use kernray_model::{Outcome, Trust};

use super::provenance::FieldWriter;
use super::{Coverage, Explanation, unnamed_and_all};
use crate::notes;
use crate::text::{Look, Tone, escaped, width};

impl Explanation<'_> {
    /// Unless `verbose`, an object whose samples all have verified names gets one line.
    pub fn write_text(&self, out: &mut dyn Write, verbose: bool, look: Look) -> io::Result<()> {
        for (machine, objects) in &self.machines {
            let (unnamed, samples) = unnamed_and_all(objects);
            let arch = machine.arch.map_or(String::new(), |arch| format!(" ({arch})"));
            let role = look.paint_name(Tone::Strong, &machine.to_string());
            writeln!(out, "{role}{arch}: {}\n", summary(samples, unnamed))?;

            let (full, brief): (Vec<_>, Vec<_>) =
                objects.iter().partition(|coverage| verbose || !coverage.needs_no_details());
            for coverage in full {
                coverage.write_in_full(&mut FieldWriter { out, look, verbose })?;
            }
            write_briefly(out, &brief, look)?;
        }
        let notes = self.profile.notes();
        if notes.is_empty() {
            return writeln!(out, "No findings.");
        }
        writeln!(out, "{}\n", look.paint(Tone::Strong, "Findings"))?;
        notes::write_all(out, &notes, look)
    }
}

impl Coverage<'_> {
    /// Whether its details would tell the user nothing that they need.
    fn needs_no_details(&self) -> bool {
        let trials = &self.object.trials;
        let is_verified = self.object.source().is_some_and(|(_, s)| s.trust == Trust::Verified);
        let overruled_user =
            trials.iter().any(|t| t.given && matches!(t.outcome, Outcome::Rejected { .. }));
        self.samples == 0 || (is_verified && self.unnamed_samples() == 0 && !overruled_user)
    }

    fn write_in_full(&self, fields: &mut FieldWriter) -> io::Result<()> {
        let name = fields.look.paint_name(Tone::Strong, &self.object.name);
        writeln!(fields.out, "  {name}: {}", summary(self.samples, self.unnamed_samples()))?;
        for (reason, &samples) in &self.unnamed {
            let whose = if samples == 0 { "callers".into() } else { counted(samples, "sample") };
            fields.field("unnamed", Tone::Doubtful, &format!("{whose}: {}", reason.code()))?;
        }
        fields.provenance(self.object)?;
        writeln!(fields.out)
    }
}

fn write_briefly(out: &mut dyn Write, objects: &[&Coverage], look: Look) -> io::Result<()> {
    let heading = |coverage: &&Coverage| {
        format!("{}: {}", escaped(&coverage.object.name), summary(coverage.samples, 0))
    };
    let headings: Vec<_> = objects.iter().map(heading).collect();
    let Some(widest) = headings.iter().map(|heading| width(heading)).max() else { return Ok(()) };
    for (heading, coverage) in headings.iter().zip(objects) {
        let (word, tone, rest) = match (coverage.object.source(), coverage.unnamed.keys().next()) {
            (Some((trial, source)), _) => {
                let rest = format!("{} ({})", trial.path.display(), source.kind);
                (source.trust.name(), Tone::of_trust(source.trust), rest)
            }
            (None, reason) => ("unnamed", Tone::Faint, reason.map_or("", |r| r.code()).into()),
        };
        let padding = " ".repeat(widest - width(heading));
        let word = format!("{word:9}");
        writeln!(out, "  {heading}{padding}  {} {}", look.paint(tone, &word), escaped(&rest))?;
    }
    writeln!(out)
}

fn summary(samples: u64, unnamed: u64) -> String {
    let all = counted(samples, "sample");
    match unnamed {
        _ if samples == 0 => "only as a caller".into(),
        0 => format!("{all}, all named"),
        _ if unnamed == samples => format!("{all}, none named"),
        _ => format!("{all}, {} unnamed", grouped(unnamed)),
    }
}
