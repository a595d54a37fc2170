use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::{Result, bail};
use clap::Args;
use itertools::Itertools;
use kernray_model::query::Filter;
use kernray_model::{Annotation, EventId, FunctionId, Profile};
use kernray_symbols::Annotator;
use kernray_views::annotate::{self, Listing};

use crate::options::filter::withdrawn;
use crate::options::{EventOption, Format, Needs, ProfileOptions, SourceOptions, Verbosity};
use crate::progress::watched;
use crate::{output, unmatched};

/// Show a function's source lines and instructions, each with its share of the samples
#[derive(Args)]
#[command(mut_arg("symbols", withdrawn))]
pub struct Annotate {
    /// The function, which may be an inlined one. Each of that name is shown, the hottest first
    function: String,

    /// Show sample counts in place of shares
    #[arg(short = 'n', long)]
    show_nr_samples: bool,

    /// How to write the result
    #[arg(long, default_value = "text")]
    format: Format,

    /// perf needs this to print.
    #[arg(long, hide = true)]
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
        let filter =
            Filter { symbols: vec![self.function.clone()], ..self.profile.filter.filter() };
        let mut annotations: Vec<Annotation> = watched("Annotating", |_| {
            let mut annotator =
                Annotator::new(profile, &bindings, self.profile.style.style(), &filter)
                    .with_source_from(roots);
            let annotate = |(event, function)| annotator.annotate(function, event);
            sampled(profile, &filter).into_iter().map(annotate).collect()
        });
        if annotations.is_empty() {
            self.verbosity.show(&profile.notes());
            let similar = unmatched::similar_functions(profile, &self.function);
            let hint = similar.map(|names| format!("similar names are {names}"));
            let hint = hint.as_deref().unwrap_or("`kernray report` lists those that have");
            bail!("no function called {} has samples; {hint}", self.function);
        }
        annotations.sort_by_key(|annotation| (annotation.event, Reverse(annotation.weight)));

        let notes = annotations.iter().flat_map(|annotation| &annotation.notes);
        let notes = notes.chain(profile.notes()).unique().collect_vec();
        output::to_stdout(|out| match self.format {
            Format::Json => annotate::write_json(out, profile, &annotations),
            Format::Text => annotations.iter().enumerate().try_for_each(|(index, annotation)| {
                out.write_all(if index > 0 { b"\n" } else { b"" })?;
                let (counts, look) = (self.show_nr_samples, output::look());
                Listing { profile, annotation, counts, look }.write_text(out)
            }),
        })?;
        self.verbosity.show(&notes);
        symbols.strict.check(notes)
    }
}

/// The functions that the filter picks, with each event that has samples in them.
fn sampled(profile: &Profile, filter: &Filter) -> BTreeSet<(EventId, FunctionId)> {
    let (Profile { recording, names }, selection) = (profile, filter.select(profile));
    let mut found = BTreeSet::new();
    for sample in recording.samples.iter().filter(|sample| selection.has_context(sample)) {
        let frames =
            names.symbolized(sample.stack.leaf).iter().filter(|it| selection.has_frame(it));
        found.extend(frames.filter_map(|frame| Some((sample.event, frame.function.ok()?))));
    }
    found
}
