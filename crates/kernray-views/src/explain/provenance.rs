//! One object's source and trials, as text and as JSON.

use std::io::{self, Write};

use kernray_model::{Object, Outcome, Trial};
use serde_json::{Value, json};

use crate::json;
use crate::text::{Look, Tone, escaped};

/// How many of the paths with no file are listed, unless all are asked for.
const FEW_PATHS: usize = 3;

/// Titled lines under a heading.
pub struct FieldWriter<'a> {
    pub out: &'a mut dyn Write,
    pub look: Look,
    pub verbose: bool,
}

impl FieldWriter<'_> {
    pub fn field(&mut self, title: &str, tone: Tone, value: &str) -> io::Result<()> {
        let title = format!("{title:11}");
        writeln!(self.out, "    {} {}", self.look.paint(tone, &title), escaped(value))
    }

    pub fn provenance(&mut self, object: &Object) -> io::Result<()> {
        if object.path != object.name {
            self.field("path", Tone::Faint, &object.path)?;
        }
        if let Some(id) = object.build_id {
            self.field("build id", Tone::Faint, &id.to_string())?;
        }
        object.trials.iter().try_for_each(|trial| self.trial(trial))?;

        let missing = object.trials.iter().filter(|t| matches!(t.outcome, Outcome::Missing));
        let missing: Vec<_> = missing.map(|trial| trial.path.to_string_lossy()).collect();
        let shown = if self.verbose { missing.len() } else { missing.len().min(FEW_PATHS) };
        for (index, path) in missing[..shown].iter().enumerate() {
            self.field(if index == 0 { "looked in" } else { "" }, Tone::Faint, path)?;
        }
        if shown < missing.len() {
            self.field("", Tone::Faint, &format!("and {} more (-v)", missing.len() - shown))?;
        }
        Ok(())
    }

    fn trial(&mut self, trial: &Trial) -> io::Result<()> {
        let path = trial.path.display();
        match &trial.outcome {
            Outcome::Used(source) => {
                self.field("used", Tone::Good, &format!("{path} ({})", source.kind))?;
                for companion in &source.companions {
                    self.field("  with", Tone::Faint, &companion.to_string_lossy())?;
                }
                let title = format!("  {}", source.trust.name());
                self.field(&title, Tone::of_trust(source.trust), &source.evidence)?;
                let Some(shift) = source.shift.filter(|shift| shift.0 != 0) else { return Ok(()) };
                self.field("  shift", Tone::Faint, &shift.to_string())
            }
            Outcome::Spare => {
                self.field("spare", Tone::Faint, &format!("{path} (fits, but was not needed)"))
            }
            Outcome::Rejected { reason, evidence } => {
                let verdict = format!("{path} {evidence} [{}]", reason.code());
                self.field("rejected", Tone::Doubtful, &verdict)
            }
            Outcome::Missing => Ok(()),
        }
    }
}

/// Adds the fields that describe an object and how its symbols were chosen.
pub fn add_json(value: &mut Value, object: &Object) {
    value["path"] = json!(object.path);
    value["build_id"] = json!(object.build_id.map(|id| id.to_string()));
    value["source"] = json::source(object);
    value["trials"] = object.trials.iter().map(trial_json).collect();
}

fn trial_json(trial: &Trial) -> Value {
    let (outcome, reason, evidence) = match &trial.outcome {
        Outcome::Used(source) => ("used", None, Some(&source.evidence)),
        Outcome::Spare => ("spare", None, None),
        Outcome::Rejected { reason, evidence } => ("rejected", Some(reason.code()), Some(evidence)),
        Outcome::Missing => ("missing", None, None),
    };
    json!({
        "path": trial.path.to_string_lossy(),
        "given": trial.given,
        "outcome": outcome,
        "reason": reason,
        "evidence": evidence,
    })
}
