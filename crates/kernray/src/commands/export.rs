use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use kernray_model::{Detail, EventId, Recording};
use kernray_views::folded;

use crate::exit::usage;
use crate::options::{ProfileOptions, path};
use crate::output;

/// Write the profile in another tool's format
#[derive(Args)]
pub struct Export {
    /// What to write
    #[arg(long)]
    format: Format,

    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "FILE", value_parser = path::parser())]
    output: Option<PathBuf>,

    /// Which event to write [default: the first that has samples]
    #[arg(long, value_name = "NAME")]
    event: Option<String>,

    #[command(flatten)]
    profile: ProfileOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// A line for each stack, for flame graph tools
    Folded,
}

impl Format {
    fn detail(self) -> Detail {
        match self {
            Self::Folded => Detail { stacks: true, comms: true, ..Detail::default() },
        }
    }
}

impl Export {
    pub fn run(self) -> Result<()> {
        let profile = self.profile.load(self.profile.open()?, self.format.detail(), false)?;
        let filter = self.profile.filter.filter();
        let event = self.event(&profile.recording)?;
        output::to_file(self.output.as_deref(), |out| match self.format {
            Format::Folded => folded::write(out, profile, &filter, event),
        })?;
        output::show_notes(&profile.notes(), false);
        self.profile.symbols.judge(profile)
    }

    fn event(&self, recording: &Recording) -> Result<EventId> {
        let is_sampled = |&event: &EventId| recording.samples.iter().any(|s| s.event == event);
        let sampled: Vec<_> =
            (0..recording.events.len()).map(EventId::from).filter(is_sampled).collect();
        let name = |&event: &EventId| recording.events[event].name.as_str();
        let list = |events: &[EventId]| events.iter().map(name).collect::<Vec<_>>().join(", ");
        let Some(wanted) = &self.event else {
            if let [first, others @ ..] = &sampled[..]
                && !others.is_empty()
            {
                let (first, others) = (name(first), list(others));
                output::say(&format!(
                    "exporting {first}; `--event NAME` chooses from the others: {others}"
                ));
            }
            return Ok(sampled.first().copied().unwrap_or_default());
        };
        // `cycles` also stands for `cycles:ppp` and `cycles/freq=99/`.
        let is_modified = |event: &&EventId| {
            name(event).strip_prefix(wanted).is_some_and(|rest| rest.starts_with([':', '/']))
        };
        let exact = sampled.iter().find(|event| name(event) == wanted);
        exact.or_else(|| sampled.iter().find(is_modified)).copied().ok_or_else(|| {
            usage(format!("no sample is of event `{wanted}`; choose from {}", list(&sampled)))
        })
    }
}
