//! What becomes of the notes.

use anyhow::Result;
use clap::Args;
use kernray_model::words::counted;
use kernray_model::{Note, Severity};

use crate::exit::Failure;
use crate::output;

#[derive(Args)]
pub struct Verbosity {
    /// Show every note, and not just the first few
    #[arg(short, long)]
    verbose: bool,
}

#[derive(Args)]
pub struct Strictness {
    /// Exit with status 3 if there is any warning
    #[arg(long, help_heading = None)]
    strict: bool,
}

impl Verbosity {
    pub fn show(&self, notes: &[&Note]) {
        output::show_notes(notes, self.verbose);
    }
}

impl Strictness {
    pub fn inherit(&mut self, earlier: Self) {
        self.strict |= earlier.strict;
    }

    /// Call it once the result is out.
    pub fn check<'a>(&self, notes: impl IntoIterator<Item = &'a Note>) -> Result<()> {
        let warnings = notes.into_iter().filter(|note| note.severity == Severity::Warning).count();
        if self.strict && warnings > 0 {
            let warnings = counted(warnings as u64, "warning");
            return Err(Failure::Check(format!("failing under --strict: {warnings}")).into());
        }
        Ok(())
    }
}
