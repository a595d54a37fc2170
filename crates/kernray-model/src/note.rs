use std::path::PathBuf;

use crate::ObjectId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
}

/// Something that the reader of a profile should know about it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Note {
    /// A stable word for scripts to match.
    pub code: &'static str,
    pub severity: Severity,
    /// How many samples are at stake, where that can be counted.
    pub samples: Option<u64>,
    pub message: String,
    /// What to run or fetch. Commands and options stand in backquotes.
    pub fix: Option<String>,
    /// The objects whose missing names it explains.
    pub objects: Vec<ObjectId>,
    /// The given file that it says was not used.
    pub unused_file: Option<PathBuf>,
}

impl Note {
    /// The code for a filter that lets nothing through.
    pub const NO_MATCH: &str = "no-match";

    pub fn info(code: &'static str, message: impl Into<String>) -> Self {
        Self {
            code,
            severity: Severity::Info,
            samples: None,
            message: message.into(),
            fix: None,
            objects: Vec::new(),
            unused_file: None,
        }
    }

    pub fn warning(code: &'static str, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::info(code, message) }
    }

    pub fn samples(self, samples: u64) -> Self {
        Self { samples: Some(samples), ..self }
    }

    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }
}
