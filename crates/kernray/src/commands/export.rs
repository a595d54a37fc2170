use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use kernray_model::{Detail, EventId, Recording};
use kernray_views::{flame, folded, html};

use crate::options::{ProfileOptions, event, path};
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

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// A line for each stack, for flame graph tools
    Folded,
    /// A flame graph
    Svg,
    /// An interactive report in one file, with all events
    Html,
}

impl Format {
    fn detail(self) -> Detail {
        let stacks = Detail { stacks: true, comms: true, ..Detail::default() };
        match self {
            Self::Folded | Self::Svg => stacks,
            Self::Html => Detail { timeline: true, ..stacks },
        }
    }
}

impl Export {
    pub fn run(mut self) -> Result<()> {
        let input = self.profile.open()?;
        let title = &input
            .name
            .rsplit(std::path::is_separator)
            .find(|it| !it.is_empty())
            .unwrap_or_default()
            .to_owned();
        self.profile.symbols.needs_lines = self.format == Format::Html;
        let profile = self.profile.load(input, self.format.detail(), false)?;
        let (recording, filter) = (&profile.recording, &self.profile.filter.filter());
        let event = self.event.as_ref().map(|name| event::find(recording, name)).transpose()?;
        let one_event = || event.unwrap_or_else(|| first_event(recording));
        output::to_file(self.output.as_deref(), |out| match self.format {
            Format::Folded => folded::write(out, profile, filter, one_event()),
            Format::Svg => flame::write_svg(out, profile, filter, one_event(), title),
            Format::Html => html::Page { profile, filter, event, title }.write(out),
        })?;
        output::show_notes(&profile.notes(), false);
        self.profile.symbols.judge(profile)
    }
}

fn first_event(recording: &Recording) -> EventId {
    let sampled = event::sampled(recording);
    if let [first, others @ ..] = &sampled[..]
        && !others.is_empty()
    {
        let (first, others) = (&recording.events[*first].name, event::list(recording, others));
        output::say(&format!(
            "exporting {first}; `--event NAME` chooses from the others: {others}"
        ));
    }
    sampled.first().copied().unwrap_or_default()
}
