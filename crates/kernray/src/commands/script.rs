use anyhow::Result;
use clap::Args;
use kernray_model::Detail;
use kernray_views::{header, script};

use crate::options::{Needs, ProfileOptions, Verbosity};
use crate::output;

/// Print every sample, as `perf script` does
#[derive(Args)]
#[command(mut_arg("dsos", |it| it.short(None)))]
pub struct Script {
    /// Print one line for each sample, without its callers
    #[arg(short = 'G', long)]
    hide_call_graph: bool,

    /// Also show how the recording was made
    #[arg(long)]
    header: bool,

    #[command(flatten)]
    verbosity: Verbosity,

    #[command(flatten)]
    pub profile: ProfileOptions,
}

impl Script {
    pub fn run(self) -> Result<()> {
        let stacks = !self.hide_call_graph;
        let detail = Detail { stacks, timeline: true, stray_callers: true, ..Detail::default() };
        let profile =
            self.profile.load(self.profile.open()?, Needs { detail, ..Needs::default() })?;
        output::to_stdout(|out| {
            if self.header {
                header::write_text(out, &profile.recording)?;
            }
            script::write(out, &self.profile.filter.filter().select(profile), stacks)
        })?;
        self.verbosity.show(&profile.notes());
        self.profile.symbols.strict.check(profile.notes())
    }
}
