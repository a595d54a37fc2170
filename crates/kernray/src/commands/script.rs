use anyhow::Result;
use clap::Args;
use kernray_model::Detail;
use kernray_views::{header, script};

use crate::options::ProfileOptions;
use crate::output;

/// Print every sample, as `perf script` does
#[derive(Args)]
pub struct Script {
    /// Print one line for each sample, without its callers
    #[arg(short = 'G', long)]
    hide_call_graph: bool,

    /// First show how the recording was made
    #[arg(long)]
    header: bool,

    /// Show every note, and not just the first few
    #[arg(short, long)]
    verbose: bool,

    #[command(flatten)]
    pub profile: ProfileOptions,
}

impl Script {
    pub fn run(self) -> Result<()> {
        let stacks = !self.hide_call_graph;
        let detail = Detail { stacks, timeline: true, ..Detail::default() };
        let profile = self.profile.load(self.profile.open()?, detail, false)?;
        output::to_stdout(|out| {
            if self.header {
                header::write_text(out, &profile.recording)?;
            }
            script::write(out, profile, &self.profile.filter.filter(), stacks)
        })?;
        output::show_notes(&profile.notes(), self.verbose);
        self.profile.symbols.judge(profile)
    }
}
