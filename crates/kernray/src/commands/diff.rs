use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{ArgAction, Args, ValueEnum};
use kernray_model::query::Key;
use kernray_model::words::first_few;
use kernray_model::{Detail, EventId, Note, Profile, Recording};
use kernray_symbols::{Given, Scope};
use kernray_views::diff::{Comparison, Compute, Functions, Side, Sides, Weighed};

use crate::exit::{Failure, usage};
use crate::input::Input;
use crate::options::{
    Needs, OpenOptions, PERF_FILE, ProfileOptions, Verbosity, event, given, intervals, key_parser,
    path, symbols,
};
use crate::output;

const KEYS: [Key; 3] = [Key::Machine, Key::Dso, Key::Sym];
/// How many of the rows that fail `--fail-above` are named.
const FEW: usize = 3;

/// Compare two recordings, and tell change from noise
#[derive(Args)]
// To `perf diff`, -C is the commands and -c what to compute.
#[command(mut_arg("cpu", |it| it.short(None)), mut_arg("comms", |it| it.short('C')))]
// The compiler numbers its clones afresh in each build.
#[command(mut_arg("merge_clones", |it| {
    it.default_value("true").help("Count f.cold, f.isra.0 and the like as f (the default)")
}))]
pub struct Diff {
    /// What to group rows by [default: dso,sym]
    #[arg(short, long, value_name = "KEY,...", value_delimiter = ',', action = ArgAction::Set)]
    #[arg(value_parser = key_parser(&KEYS))]
    sort: Vec<Key>,

    /// Compare each row's total with its callees
    #[arg(long)]
    children: bool,

    /// Compare amounts and not shares, for two runs of the same work
    #[arg(long)]
    absolute: bool,

    /// What to compute: delta-abs, delta, ratio, or wdiff:A,B for B × after − A × before
    ///
    /// The first two differ in the order of the rows. The others imply --absolute.
    #[arg(short, long, value_name = "METHOD", default_value = "delta-abs")]
    compute: Compute,

    /// Compare the median lengths of timed regions
    #[arg(long, conflicts_with_all = ["sort", "children", "absolute", "event"])]
    regions: bool,

    /// Which event to compare [default: the first that has samples]
    #[arg(short, long)]
    event: Option<String>,

    /// Exit with status 3 if a row grew by more than this, and by more than sampling error
    #[arg(long, value_name = "PERCENT", value_parser = limit)]
    fail_above: Option<f64>,

    /// How to write the result
    #[arg(long, default_value = "text")]
    format: Format,

    /// As --symbols-from, for the earlier recording alone
    #[arg(long, value_name = "[MACHINE=]PATH[@PLACE]", value_parser = given(Scope::Any, false))]
    symbols_before: Vec<Given>,

    /// As --symbols-from, for the later recording alone
    #[arg(long, value_name = "[MACHINE=]PATH[@PLACE]", value_parser = given(Scope::Any, false))]
    symbols_after: Vec<Given>,

    #[command(flatten)]
    verbosity: Verbosity,

    #[command(flatten)]
    profile: ProfileOptions<Pair>,
}

/// The defaults are perf's, which keeps the last recording when it makes the next.
#[derive(Args)]
struct Pair {
    /// The earlier recording, or - for standard input
    #[arg(default_value = "perf.data.old", value_parser = path::parser())]
    before: PathBuf,

    /// The later one
    #[arg(default_value = PERF_FILE, value_parser = path::parser())]
    after: PathBuf,

    #[command(flatten)]
    opening: OpenOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
    /// A differential flame graph
    Svg,
    /// An interactive report in one file
    Html,
}

impl Diff {
    pub fn run(self) -> Result<()> {
        if self.regions && matches!(self.format, Format::Svg | Format::Html) {
            return Err(usage("regions have no flame graph; leave out --regions or --format"));
        }
        let [before, after] = self.open()?;
        let names = [before.name.clone(), after.name.clone()];
        let exact = self.gates_on_totals([&before, &after]);
        let profiles = [
            self.load(before, &self.symbols_before, exact)?,
            self.load(after, &self.symbols_after, exact)?,
        ];
        let events = if self.regions { Default::default() } else { self.events(&names, profiles)? };
        let notes = [0, 1].map(|it| notes(profiles[it], profiles[1 - it]));
        let [before, after] = [0, 1].map(|it| Weighed::all(&profiles[it].recording, events[it]));
        let sums = [before?, after?];
        let sides: Sides = [0, 1].map(|it| Side {
            name: &names[it],
            profile: profiles[it],
            event: events[it],
            sums: &sums[it],
            notes: &notes[it],
            is_exact: self.is_exact(&profiles[it].recording, events[it]),
        });

        let (filter, keys) = (&self.profile.filter.filter(), &self.keys(profiles));
        let (children, absolute) = (self.children, self.absolute || self.compute.is_of_amounts());
        let functions = Functions { sides, filter, keys, children, absolute };
        let is_cut = self.profile.filter.has_times();
        let comparison = if self.regions {
            Comparison::of_regions(sides, filter, is_cut)
        } else {
            functions.compare()
        };
        let comparison = comparison.computing(self.compute);
        for side in sides.iter().filter(|side| !side.notes.is_empty()) {
            output::say(&format!("in {}:", side.name));
            self.verbosity.show(side.notes);
        }
        if comparison.is_empty() {
            bail!("there is nothing to compare: nothing in either recording passes the filters");
        }
        output::paged(self.format == Format::Text, |out| match self.format {
            Format::Text => comparison.write_text(out, output::look()),
            Format::Json => comparison.write_json(out),
            Format::Svg => functions.write_svg(out, &self.profile.filter.spelled()),
            Format::Html => functions.write_html(out, &self.profile.filter.spelled()),
        })?;
        self.check_growth(&comparison)?;
        self.profile.symbols.strict.check(notes.concat())
    }

    fn open(&self) -> Result<[Input; 2]> {
        self.profile.symbols.check()?;
        self.symbols_before.iter().chain(&self.symbols_after).try_for_each(symbols::require)?;
        let Pair { before, after, opening } = &self.profile.input;
        if [before, after] == [Path::new("-"); 2] {
            return Err(usage("only one of the recordings can come from standard input"));
        }
        for path in [before, after].into_iter().filter(|&path| path != Path::new("-")) {
            path::require(path, "name two recordings: `kernray diff BEFORE AFTER`")?;
        }
        let mut inputs = [opening.open(before)?, opening.open(after)?];
        for input in &mut inputs {
            intervals::pair(input, self.event.as_deref(), Default::default())?;
        }
        Ok(inputs)
    }

    fn needs_stacks(&self) -> bool {
        self.children || matches!(self.format, Format::Svg | Format::Html)
    }

    /// A gate takes the exact totals in place of the samples, unless it needs what only those have.
    fn gates_on_totals(&self, inputs: [&Input; 2]) -> bool {
        let (filter, mut needs) = (&self.profile.filter, Detail::default());
        filter.filter().require(&mut needs);
        let needs_samples = needs.stacks || needs.comms || needs.threads || needs.cpus;
        let has_totals = |input: &Input| input.outline().events.iter().all(|it| it.has_totals);
        self.fail_above.is_some()
            && !(needs_samples || self.needs_stacks() || filter.has_times())
            && filter.filter().labels.is_empty()
            && inputs.into_iter().all(has_totals)
    }

    /// The host's clock, which cuts out a range of time, differs from run to run.
    fn is_exact(&self, recording: &Recording, event: EventId) -> bool {
        let is_counted = match self.regions {
            true => recording.regions.iter().all(|region| region.exact.is_some()),
            false => recording.events[event].is_exact,
        };
        is_counted && !self.profile.filter.has_times()
    }

    fn load(&self, input: Input, symbols: &[Given], exact: bool) -> Result<&'static Profile> {
        let name = input.name.clone();
        // The error depends on each sample's period, which only a timeline has.
        let stacks = self.needs_stacks();
        let detail = Detail { stacks, comms: stacks, timeline: true, exact, ..Detail::default() };
        let (callers, symbols) = (self.children, symbols.into());
        let minor_notes = self.format == Format::Html;
        let needs = Needs { detail, callers, rows: true, minor_notes, symbols, ..Needs::default() };
        let profile = self.profile.load(input, needs)?;
        match &profile.recording {
            recording if self.regions && recording.spans.is_empty() => {
                bail!("{name}: it holds no timed regions; leave out --regions to compare samples")
            }
            recording if !self.regions && recording.samples.is_empty() => {
                bail!("{name}: it has no samples to compare; check --time, or try --regions")
            }
            _ => Ok(profile),
        }
    }

    fn events(&self, names: &[String; 2], profiles: [&Profile; 2]) -> Result<[EventId; 2]> {
        let [before, after] = profiles.map(|profile| &profile.recording);
        let first = match &self.event {
            Some(wanted) => event::find(before, wanted).context(names[0].clone())?,
            None => event::sampled(before)[0],
        };
        let name = &before.events[first].name;
        let second = event::find(after, name).or_else(|_| event::find(after, unmodified(name)));
        if second.is_err() && self.event.is_none() {
            let ([old, new], others) = (names, event::list(after, &event::sampled(after)));
            let fix = "record both in the same way, or give --event one that both have";
            return Err(usage(format!("{old} has {name}, but {new} has only {others}; {fix}")));
        }
        Ok([first, second.context(names[1].clone())?])
    }

    /// Rows say whose they are, if there are several machines.
    fn keys(&self, profiles: [&Profile; 2]) -> Vec<Key> {
        let asked = if self.sort.is_empty() { &[Key::Dso, Key::Sym] } else { &self.sort[..] };
        let has_machines = profiles.iter().any(|profile| profile.recording.machines.len() > 1);
        let is_wanted = |key: &Key| asked.contains(key) || (*key == Key::Machine && has_machines);
        KEYS.into_iter().filter(is_wanted).collect()
    }

    fn check_growth(&self, comparison: &Comparison) -> Result<()> {
        let Some(limit) = self.fail_above else { return Ok(()) };
        let (grown, uncertain) =
            (comparison.grown_above(limit), comparison.too_uncertain_for(limit));
        if !uncertain.is_empty() {
            let message = format!(
                "--fail-above {limit} cannot be enforced: a larger growth would pass as sampling error in {}",
                first_few(&uncertain, FEW)
            );
            let fix = "record for longer, since four times the samples halve the error; \
                       or count exactly, with `kernray vm --method plugin`";
            self.verbosity.show(&[&Note::warning("limit-within-error", message).fix(fix)]);
        }
        if grown.is_empty() {
            return Ok(());
        }
        let grown = first_few(&grown, FEW);
        Err(Failure::Check(format!("failing under --fail-above {limit}: {grown}")).into())
    }
}

/// A file that was given for the other recording is no mistake in this one.
fn notes<'a>(profile: &'a Profile, other: &Profile) -> Vec<&'a Note> {
    let used = other.names.objects.iter().filter_map(|object| Some(object.source()?.0));
    let used: Vec<_> = used.filter(|trial| trial.given).map(|trial| &trial.path).collect();
    let mut notes = profile.notes();
    notes.retain(|note| note.unused_file.as_ref().is_none_or(|file| !used.contains(&file)));
    notes
}

/// `cycles` of `cycles:ppp`. What follows the colon in `sched:sched_switch` is no modifier.
fn unmodified(event: &str) -> &str {
    let is_modifier = |text: &str| text.chars().all(|c| "ukhIGHpPSDWeb".contains(c));
    event.rsplit_once(':').filter(|(_, end)| is_modifier(end)).map_or(event, |(name, _)| name)
}

fn limit(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..f64::INFINITY).contains(number)).ok_or("expected 0 or more")
}
