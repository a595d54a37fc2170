use anyhow::{Result, bail};
use clap::Args;
use kernray_views::spans;

use crate::options::filter::withdrawn;
use crate::options::{EventOption, Format, Needs, ProfileOptions};
use crate::output;

/// Show timed regions, calls and stretches with interrupts off
///
/// They come from `kernray vm --span` and `--interrupts-off`, or from the probe.
///
/// Filters by command, task, CPU and time choose among spans; those by object and function choose
/// among calls. With --event, it shows how long those intervals are instead, and every filter
/// chooses among them.
#[derive(Args)]
#[command(mut_args(|it| match it.get_id().as_str() {
    "machines" | "through" => withdrawn(it),
    "exact" => it.hide(true),
    _ => it,
}))]
pub struct Spans {
    /// How to write the result
    #[arg(long, default_value = "text")]
    format: Format,

    #[command(flatten)]
    event: EventOption,

    #[command(flatten)]
    profile: ProfileOptions,
}

impl Spans {
    pub fn run(self) -> Result<()> {
        let mut input = self.profile.open()?;
        let needs = self.event.as_regions(&mut input)?;
        let name = input.name.clone();
        let profile = self.profile.load(input, Needs { lines: true, ..needs })?;
        let recording = &profile.recording;
        if !recording.has_measurements() && !recording.has_intervals() {
            self.event.suggest(recording);
            bail!(
                "{name}: it holds no timed regions or call counts, which come from the probe or \
                 `kernray vm --span`; `kernray report` shows its samples"
            );
        }
        let spans = spans::Spans::new(profile, &self.profile.filter.filter());
        output::paged(self.format == Format::Text, |out| match self.format {
            Format::Text => spans.write_text(out, output::look()),
            Format::Json => spans.write_json(out),
        })?;
        output::show_notes(&spans.notes(), true);
        self.profile.symbols.strict.check(spans.notes())
    }
}
