use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Result, bail};
use clap::Args;
use itertools::Itertools;
use kernray_model::query::{Filter, Weight};
use kernray_model::{Annotation, EventId, FunctionId, Profile};
use kernray_symbols::Annotator;
use kernray_views::annotate::{self, Listing};

use crate::options::filter::withdrawn;
use crate::options::{EventOption, Format, Needs, ProfileOptions, SourceOptions, Verbosity, table};
use crate::progress::watched;
use crate::{output, unmatched};

/// Show a function's source lines and instructions, each with its share of the samples
#[derive(Args)]
#[command(mut_arg("symbols", withdrawn))]
pub struct Annotate {
    /// The function, which may be an inlined one. Each of that name is shown, the hottest first
    ///
    /// Without it, every function that has samples is shown.
    function: Option<String>,

    /// The same as FUNCTION
    #[arg(short, long, value_name = "FUNCTION", conflicts_with = "function")]
    symbol: Option<String>,

    /// Leave out functions below this percentage
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = table::percent)]
    percent_limit: f64,

    /// Show instructions without their source lines
    #[arg(long)]
    no_source: bool,

    /// Show no notes
    #[arg(short, long)]
    quiet: bool,

    /// Show sample counts in place of shares
    #[arg(short = 'n', long)]
    show_nr_samples: bool,

    /// How to write the result
    #[arg(long, default_value = "text")]
    format: Format,

    /// perf needs this to print.
    #[arg(long, alias = "stdio2", hide = true)]
    stdio: bool,

    #[command(flatten)]
    event: EventOption,

    #[command(flatten)]
    source: SourceOptions,

    #[command(flatten)]
    verbosity: Verbosity,

    #[command(flatten)]
    profile: ProfileOptions,
}

impl Annotate {
    pub fn run(self) -> Result<()> {
        let (roots, symbols) = (self.source.roots()?, &self.profile.symbols);
        let mut input = self.profile.open()?;
        self.event.choose(&mut input)?;
        let (profile, bindings) =
            self.profile.bind(input, Needs { code: true, ..Needs::default() })?;
        let function = self.function.as_ref().or(self.symbol.as_ref());
        let filter = Filter {
            symbols: function.into_iter().cloned().collect(),
            ..self.profile.filter.filter()
        };
        let mut annotations: Vec<Annotation> = watched("Annotating", |_| {
            let mut annotator =
                Annotator::new(profile, &bindings, self.profile.style.style(), &filter)
                    .with_source_from(roots);
            let annotate = |(event, function)| annotator.annotate(function, event);
            sampled(profile, &filter, self.percent_limit).into_iter().map(annotate).collect()
        });
        if annotations.is_empty() {
            self.verbosity.show(&profile.notes());
            let Some(function) = function.filter(|_| self.percent_limit == 0.0) else {
                bail!("no function passes the filters; `kernray report` shows what there is");
            };
            let similar = unmatched::similar_functions(profile, function);
            let hint = similar.map(|names| format!("similar names are {names}"));
            let hint = hint.as_deref().unwrap_or("`kernray report` lists those that have");
            bail!("no function called {function} has samples; {hint}");
        }
        let name = |it: &Annotation| &profile.names.functions[it.function].name;
        annotations.sort_by_key(|it| (it.event, Reverse(it.weight), name(it)));

        let notes = annotations.iter().flat_map(|annotation| &annotation.notes);
        let notes = notes.chain(profile.notes()).unique().collect_vec();
        output::paged(self.format == Format::Text, |out| match self.format {
            Format::Json => annotate::write_json(out, profile, &annotations),
            Format::Text => annotations.iter().enumerate().try_for_each(|(index, annotation)| {
                out.write_all(if index > 0 { b"\n" } else { b"" })?;
                let (counts, look) = (self.show_nr_samples, output::look());
                Listing { profile, annotation, counts, source: !self.no_source, look }
                    .write_text(out)
            }),
        })?;
        if !self.quiet {
            self.verbosity.show(&notes);
        }
        symbols.strict.check(notes)
    }
}

/// The functions that the filter picks, with each event of which they have `least` percent.
///
/// An inlined function must be asked for by name, since the one that it lies in shows it too.
fn sampled(profile: &Profile, filter: &Filter, least: f64) -> Vec<(EventId, FunctionId)> {
    let (Profile { recording, names }, selection) = (profile, filter.select(profile));
    let mut weights = BTreeMap::<_, Weight>::new();
    let mut wholes = vec![Weight::default(); recording.events.len()];
    for sample in &recording.samples {
        wholes[sample.event.index()] += Weight::of(sample);
        let frames = names.symbolized(sample.stack.leaf).iter().rev();
        let frames = frames.take(if filter.symbols.is_empty() { 1 } else { usize::MAX });
        let frames = frames.filter(|it| selection.has_context(sample) && selection.has_frame(it));
        for function in frames.filter_map(|frame| frame.function.ok()).unique() {
            *weights.entry((sample.event, function)).or_default() += Weight::of(sample);
        }
    }
    weights.retain(|(event, _), weight| weight.percent_of(wholes[event.index()]) >= least);
    weights.into_keys().collect()
}
