use anyhow::Result;
use clap::Args;
use kernray_model::DATA_ADDRESS;
use kernray_views::script::Field;
use kernray_views::{header, script};

use crate::exit::usage;
use crate::options::{EventOption, Needs, ProfileOptions, Verbosity};
use crate::output;

/// Print every sample, as `perf script` does
#[derive(Args)]
#[command(mut_arg("dsos", |it| it.short(None)))]
pub struct Script {
    /// Print one line for each sample, without its callers
    #[arg(short = 'G', long)]
    hide_call_graph: bool,

    /// What to print of each sample, or with + and - what to add and to leave out
    ///
    /// The fields are comm, pid, tid, cpu, time, period, event, trace, addr, ip, sym, symoff, dso
    /// and srcline. After `trace:`, `sw:` or `hw:`, the list is only for those events.
    #[arg(short = 'F', long, value_name = "FIELD,...", allow_hyphen_values = true)]
    fields: Vec<script::Choice>,

    /// Print times in nanoseconds
    #[arg(long)]
    ns: bool,

    /// Print at most this many frames of each stack
    #[arg(long, value_name = "FRAMES")]
    max_stack: Option<usize>,

    /// Also show how the recording was made
    #[arg(long)]
    header: bool,

    #[command(flatten)]
    event: EventOption,

    #[command(flatten)]
    verbosity: Verbosity,

    #[command(flatten)]
    pub profile: ProfileOptions,
}

impl Script {
    pub fn run(self) -> Result<()> {
        let layout = &script::Layout {
            choices: self.fields,
            hides_chains: self.hide_call_graph,
            nanoseconds: self.ns,
            most_frames: self.max_stack,
        };
        let mut input = self.profile.open()?;
        self.event.choose(&mut input)?;
        let events = input.outline().events;
        let (detail, lines) = (layout.detail(&events), layout.shows(Field::Srcline, &events));
        if layout.shows(Field::Addr, &events) && !detail.labels.wants(DATA_ADDRESS) {
            return Err(usage("the samples have no `addr`; record them with -d"));
        }
        let profile = self.profile.load(input, Needs { detail, lines, ..Needs::default() })?;
        output::paged(true, |out| {
            if self.header {
                header::write_text(out, &profile.recording)?;
            }
            script::write(out, &self.profile.filter.filter().select(profile), layout)
        })?;
        self.verbosity.show(&profile.notes());
        self.profile.symbols.strict.check(profile.notes())
    }
}
