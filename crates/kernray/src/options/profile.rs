//! From a command line to a profile.

use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;
use kernray_model::query::{Direction, Key};
use kernray_model::{Detail, Profile, Recording, Spill};
use kernray_symbols::{Bindings, Given, Style};
use kernray_views::label;
use regex_lite::Regex;

use super::filter::FilterOptions;
use super::{InputOptions, KvmOptions, StyleOptions, SymbolOptions};
use crate::exit::usage;
use crate::input::Input;
use crate::progress::watched;
use crate::spill::TemporaryFile;
use crate::unmatched;

#[derive(Args)]
pub struct ProfileOptions<I: Args = InputOptions> {
    #[command(flatten)]
    pub input: I,
    /// Show the exact totals of `kernray vm`'s plugin in place of its samples; they have no stacks
    #[arg(long, conflicts_with = "time")]
    pub exact: bool,
    #[command(flatten)]
    pub filter: FilterOptions,
    #[command(flatten)]
    pub symbols: SymbolOptions,
    #[command(flatten)]
    pub style: StyleOptions,
}

/// What a command wants of a profile, besides what its options do.
#[derive(Default)]
pub struct Needs {
    pub detail: Detail,
    /// It shows source lines, so DWARF is read even with --no-inline.
    pub lines: bool,
    /// The filter is meant for whole stacks, and not just for their leaves.
    pub callers: bool,
    /// It shows rows, so without `callers` a sample counts for its innermost function alone.
    pub rows: bool,
    /// It goes on to read the code, so the files stay open.
    pub code: bool,
    /// Its intervals become timed regions, one for each value of these keys.
    pub regions: &'static [Key],
    /// It gives every missing name a reason and a fix, a caller's too.
    pub minor_notes: bool,
    /// Files for this recording alone.
    pub symbols: Vec<Given>,
    /// How many frames of each stack count.
    pub max_stack: Option<usize>,
    /// What a parent's name must match, and which way to look for it.
    pub parent: Option<(Regex, Direction)>,
}

impl ProfileOptions {
    pub fn inherit(&mut self, kvm: KvmOptions) {
        self.input.default_to(kvm.input());
        self.symbols.inherit(kvm.symbols);
    }

    pub fn open(&self) -> Result<Input> {
        self.symbols.check()?;
        self.input.open()
    }
}

impl<I: Args> ProfileOptions<I> {
    /// Reads and names the samples.
    pub fn load(&self, input: Input, needs: Needs) -> Result<&'static Profile> {
        Ok(self.bind(input, needs)?.0)
    }

    /// The same, with the bindings that gave the names.
    pub fn bind(&self, input: Input, needs: Needs) -> Result<(&'static Profile, Bindings)> {
        let Needs {
            detail,
            lines,
            callers,
            rows,
            code,
            regions,
            minor_notes,
            symbols,
            max_stack,
            parent,
        } = needs;
        let filter = self.filter.filter();
        let (guest_code, times) = (self.symbols.guest_code, self.filter.times(&input)?);
        let temporary = Arc::new(TemporaryFile::default());
        let (exact, spill) = (detail.exact || self.exact, Spill::to(temporary.clone()));
        let mut detail = Detail { guest_code, times, exact, spill, ..detail };
        filter.require(&mut detail);
        let mut search = self.symbols.search_for(&input)?;
        search.given.extend(symbols);
        let (recording, mut bindings) = input.bind(&detail, search)?;
        temporary.check().with_context(|| input.name.clone())?;
        unmatched::check_labels(&recording.events, &detail.labels)?;
        if self.exact && !recording.events.iter().all(|event| event.is_exact) {
            let fix = "record with `kernray vm --method plugin`, or leave out --exact";
            return Err(usage(format!("{}: it holds no exact totals; {fix}", input.name)));
        }
        bindings.outlive_naming = code;
        drop(input);
        let profile = resolve(recording, &bindings, Style { lines, ..self.style.style() });
        // Only now are the locking functions off the stacks of `lock-wait`.
        max_stack.into_iter().for_each(|depth| profile.recording.limit_stacks(depth));
        if !regions.is_empty() {
            profile.time_intervals(&filter, regions, label::cell)?;
        }
        if let Some((pattern, direction)) = parent {
            profile.label_parents(|name| pattern.is_match(name), direction);
        }
        let mut notes = unmatched::notes(profile, &filter, callers, self.style.style().inlines);
        if rows && !callers {
            notes.extend(unmatched::all_inlined(profile, &filter));
        }
        profile.recording.notes.extend(notes);
        if minor_notes {
            profile.names.minor_notes = kernray_symbols::minor_notes(profile, &bindings);
        }
        Ok((profile, bindings))
    }
}

/// The profile is never freed: exiting is much quicker than taking it apart.
pub fn resolve(recording: Recording, bindings: &Bindings, style: Style) -> &'static mut Profile {
    let names = watched("Finding names", |_| kernray_symbols::resolve(&recording, bindings, style));
    Box::leak(Box::new(Profile::new(recording, names)))
}
