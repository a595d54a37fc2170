use std::cell::RefCell;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use kernray_formats::perf::Pairing;
use kernray_model::query::Selection;
use kernray_model::{Annotation, Detail, EventId, IntervalKind, Line, Recording, Wanted};
use kernray_symbols::{Annotator, Bindings, SourceRoot, SourceText};
use kernray_views::export::{firefox, parquet, pprof, trace};
use kernray_views::flame::{self, Heading};
use kernray_views::{folded, html};

use self::Format::{Firefox, Folded, Html, Parquet, Pprof, Svg, Trace};
use crate::exit::usage;
use crate::input::Input;
use crate::options::{Needs, ProfileOptions, SourceOptions, Verbosity, event, intervals, path};
use crate::output;
use crate::progress::watched;

/// Write a flame graph, a web report, or another tool's format
#[derive(Args)]
#[command(mut_arg("source_from", |it| {
    it.help("For html, also hold the hot code's instructions, and its source from this folder").long_help(None)
}))]
pub struct Export {
    /// What to write
    #[arg(long)]
    format: Format,

    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "FILE", value_parser = path::parser())]
    output: Option<PathBuf>,

    /// Which event to write, such as vm-exit or off-cpu [default: the first that has samples]
    #[arg(short, long)]
    event: Option<String>,

    #[command(flatten)]
    source: SourceOptions,

    #[command(flatten)]
    verbosity: Verbosity,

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
    /// For pprof, Pyroscope and Parca
    Pprof,
    /// For the Firefox Profiler
    Firefox,
    /// Timed regions or intervals as trace events, for Perfetto
    Trace,
    /// A table with a row for each sample, with all events
    Parquet,
}

impl Format {
    fn detail(self) -> Detail {
        let stacks = Detail { stacks: true, comms: true, ..Detail::default() };
        let timeline = Detail { stacks: true, timeline: true, ..Detail::default() };
        match self {
            Folded | Svg => stacks,
            Pprof => Detail { labels: Wanted::all(), ..stacks },
            Html | Firefox => timeline,
            Parquet => Detail { labels: Wanted::all(), ..timeline },
            Trace => Detail { stacks: false, ..stacks },
        }
    }
}

impl Export {
    pub fn run(self) -> Result<()> {
        self.check()?;
        let roots = self.source.roots()?;
        let mut input = self.profile.open()?;
        let mut detail = self.format.detail();
        self.pair(&mut input, &mut detail)?;
        if let Some(output) = &self.output {
            path::require_other(output, input.name.as_ref(), path::ANOTHER_OUTPUT)?;
        }
        let title = Path::new(&input.name).file_name().unwrap_or_default();
        let title = &title.to_string_lossy().into_owned();
        let lines = matches!(self.format, Html | Pprof | Firefox | Parquet);
        let (code, minor_notes) = (!roots.is_empty(), self.format == Html);
        let needs = Needs { detail, lines, code, minor_notes, ..Needs::default() };
        let (profile, bindings) = self.profile.bind(input, needs)?;
        let (recording, filter) = (&profile.recording, &self.profile.filter.filter());
        let event = self.event.as_ref().map(|name| event::find(recording, name)).transpose()?;
        let one_event = || event.unwrap_or_else(|| first_event(recording));
        if self.format == Trace {
            check_regions(recording, title)?;
        }
        let selection = &filter.select(profile);
        let heading = Heading { title, filters: &self.profile.filter.spelled() };
        let annotations =
            if code { self.annotate(selection, &bindings, event)? } else { Vec::new() };
        drop(bindings);
        let (source, annotations) = (&source_text(roots), &annotations[..]);
        output::to_file(self.output.as_deref(), |out| match self.format {
            Folded => folded::write(out, selection, one_event()),
            Svg => flame::write_svg(out, selection, one_event(), heading),
            Html => html::Page { profile, filter, event, heading, source, annotations }.write(out),
            Pprof => pprof::write(out, selection, one_event()),
            Firefox => firefox::write(out, selection, one_event()),
            Trace => trace::write(out, selection),
            Parquet => parquet::write(out, selection, event),
        })?;
        self.verbosity.show(&profile.notes());
        self.profile.symbols.strict.check(profile.notes())
    }

    /// The functions whose instructions a web report holds.
    fn annotate(
        &self,
        selection: &Selection,
        bindings: &Bindings,
        event: Option<EventId>,
    ) -> Result<Vec<Annotation>> {
        let (style, filter) = (self.profile.style.style(), &self.profile.filter.filter());
        let mut annotator = Annotator::new(selection.profile, bindings, style, filter)
            .with_source_from(self.source.roots()?);
        let hottest = html::hottest_functions(selection, event).into_iter();
        let annotations = hottest.map(|(function, event)| annotator.annotate(function, event));
        Ok(watched("Annotating", |_| annotations.collect()))
    }

    /// A timeline gets every kind of interval that the recording has, even if none is named.
    fn pair(&self, input: &mut Input, detail: &mut Detail) -> Result<()> {
        use IntervalKind::{VmExitHost, Wall};
        let mut pairing = Pairing::default();
        if self.format == Html || self.format == Trace && self.event.is_none() {
            pairing.kinds = intervals::main_kinds(&input.outline());
            // A trace has the phases, which say all that `wall` would.
            pairing.kinds.retain(|kind| self.format == Html || !matches!(kind, Wall | VmExitHost));
        }
        pairing.keeps_recorded = self.format == Html;
        pairing.has_stretches = matches!(self.format, Html | Trace);
        intervals::pair(input, self.event.as_deref(), pairing)?;
        match self.format {
            Trace => trace::require(&input.outline().events, detail),
            Html => detail.labels = html::labels(&input.outline()),
            _ => {}
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        if matches!(self.format, Pprof | Parquet) {
            output::refuse_terminal(self.output.as_deref())?;
        }
        if self.format != Html && !self.source.roots()?.is_empty() {
            return Err(usage("only `--format html` holds source; leave out --source-from"));
        }
        let is_made = |name: &str| name.parse().is_ok_and(|it| IntervalKind::VmExitHost != it);
        if self.format == Trace && !self.event.as_deref().is_none_or(is_made) {
            return Err(usage("a trace holds timed regions or intervals; leave out --event"));
        }
        Ok(())
    }
}

fn check_regions(recording: &Recording, name: &str) -> Result<()> {
    ensure!(
        !recording.spans.is_empty() || recording.has_intervals(),
        "{name} holds no timed regions or intervals; for a timeline of its \
         samples, use `--format firefox` or `--format html`"
    );
    if let Some(region) = recording.regions.iter().find(|region| region.hz.is_none()) {
        let unit = region.unit;
        output::say(&format!("the rate of {unit} is unknown, so each is drawn as a nanosecond"));
    }
    Ok(())
}

/// A report is often passed on, so it holds no source unless that was asked for.
fn source_text(roots: &[SourceRoot]) -> impl Fn(&Line) -> Option<String> + use<> {
    let text = (!roots.is_empty()).then(|| RefCell::new(SourceText::new(roots)));
    move |line| text.as_ref()?.borrow_mut().line(line)
}

fn first_event(recording: &Recording) -> EventId {
    let sampled = event::sampled(recording);
    if sampled.len() > 1 {
        let (first, others) =
            (&recording.events[sampled[0]].name, event::list(recording, &sampled[1..]));
        output::say(&format!(
            "exporting {first}; `--event EVENT` chooses from the others: {others}"
        ));
    }
    sampled.first().copied().unwrap_or_default()
}
