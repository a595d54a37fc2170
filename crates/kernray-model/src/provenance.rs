//! The record of how each object's symbols were chosen. `explain` prints it and adds nothing.

use std::path::PathBuf;

use crate::{Reason, Shift};

/// One file, considered for one object.
#[derive(Clone, Debug)]
pub struct Trial {
    pub path: PathBuf,
    /// Whether the user named this very file.
    pub given: bool,
    pub outcome: Outcome,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Used(Source),
    /// It fits, but another fits better.
    Spare,
    Rejected {
        reason: Reason,
        evidence: String,
    },
    Missing,
}

impl Trial {
    /// For what the recording names itself.
    pub fn of_recording(evidence: &str) -> Self {
        let (trust, evidence, companions) = (Trust::Verified, evidence.into(), Vec::new());
        let source = Source { kind: "recording", trust, evidence, shift: None, companions };
        Self { path: "the recording".into(), given: false, outcome: Outcome::Used(source) }
    }

    pub fn rejection(&self) -> Option<(Reason, &str)> {
        let Outcome::Rejected { reason, evidence } = &self.outcome else { return None };
        Some((*reason, evidence))
    }
}

/// How a file came to give an object its names.
#[derive(Clone, Debug)]
pub struct Source {
    /// What the file is, such as "ELF" or "kallsyms".
    pub kind: &'static str,
    pub trust: Trust,
    /// What the trust rests on.
    pub evidence: String,
    /// From the file's addresses to run-time ones, where one shift does that.
    pub shift: Option<Shift>,
    /// Other files that it took: a split debug file, or a list of load addresses.
    pub companions: Vec<PathBuf>,
}

/// From least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Trust {
    /// It does not fit, but the user insisted.
    Forced,
    /// Nothing speaks against it.
    Plausible,
    /// A build id, or the recording itself, shows that it is the right one.
    Verified,
}

impl Trust {
    pub fn name(self) -> &'static str {
        self.into()
    }
}
