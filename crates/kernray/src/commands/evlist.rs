use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use kernray_formats::perf::{PerfData, Settings};
use kernray_views::escaped;

use crate::options::InputOptions;
use crate::output;

/// List the events in a recording
#[derive(Args)]
pub struct Evlist {
    #[command(flatten)]
    input: InputOptions,

    /// Show each one's frequency or period, for a perf.data
    #[arg(short = 'F', long)]
    freq: bool,

    /// Show all that the kernel was asked for, for a perf.data
    #[arg(short, long)]
    verbose: bool,
}

impl Evlist {
    pub fn run(self) -> Result<()> {
        let input = self.input.open()?;
        let settings = input.perf_data().map(PerfData::settings).unwrap_or_default();
        let details = |Settings { rate: (name, rate), members }: &Settings| match self {
            Self { verbose: true, .. } => {
                format!(": {}", members.iter().map(|(name, it)| format!("{name}: {it}")).join(", "))
            }
            Self { freq: true, .. } => format!(": {name}={rate}"),
            _ => String::new(),
        };
        output::paged(true, |out| {
            input.outline().events.iter().enumerate().try_for_each(|(index, event)| {
                let details = settings.get(index).map(details).unwrap_or_default();
                writeln!(out, "{}{details}", escaped(&event.name))
            })
        })
    }
}
