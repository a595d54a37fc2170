//! How `report` and `top` group and show their rows.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, Args};
use itertools::Itertools;
use kernray_model::query::{Filter, Key, Measure, Query};
use kernray_views::report::{Field, Layout};

pub const PARENT: Key = Key::Label(kernray_model::PARENT);

const DEFAULT_KEYS: [Key; 3] = [Key::Comm, Key::Dso, Key::Sym];

#[derive(Args)]
pub struct TableOptions {
    /// What to group rows by [default: comm,dso,sym]
    ///
    /// The keys are machine, mode, comm, pid, tid, cpu, dso, sym, srcline, srcfile, and any label,
    /// such as a tracepoint's field. `report` also has parent. `sample` and `period` add a column.
    #[arg(short, long, value_name = "KEY,...", value_delimiter = ',', action = ArgAction::Set)]
    #[arg(value_parser = field)]
    pub sort: Vec<Field>,

    /// Also show each row's total with its callees (the default for text)
    #[arg(long, overrides_with = "no_children")]
    pub children: bool,

    /// Show only each row's own time
    #[arg(long)]
    pub no_children: bool,

    /// Leave out rows below this percentage
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = percent)]
    pub percent_limit: f64,

    /// Show sample counts
    #[arg(short = 'n', long)]
    pub show_nr_samples: bool,

    /// Show where each name came from, and every note
    #[arg(short, long)]
    pub verbose: bool,
}

impl TableOptions {
    /// Those that were asked for.
    pub fn keys(&self) -> Vec<Key> {
        let key = |field: &Field| if let Field::Key(key) = *field { Some(key) } else { None };
        self.sort.iter().filter_map(key).collect()
    }

    /// Adds to the sort keys, which may be the default ones.
    pub fn add(&mut self, fields: &[Field]) {
        if self.keys().is_empty() {
            self.sort.extend(DEFAULT_KEYS.map(Field::Key));
        }
        self.sort.extend(fields);
    }

    pub fn layout(&self) -> Layout {
        let has = |measure| self.sort.contains(&Field::Figure(measure));
        Layout {
            counts: self.show_nr_samples || has(Measure::Samples),
            periods: has(Measure::Period),
            sources: self.verbose,
            ..Layout::default()
        }
    }

    /// Without call trees, for a recording of so many machines.
    pub fn query(&self, machines: usize, draws_stacks: bool, filter: Filter) -> Query {
        Query {
            keys: keys(&self.keys(), machines),
            filter,
            children: self.children || (draws_stacks && !self.no_children),
            percent_limit: self.percent_limit,
            ..Query::default()
        }
    }
}

/// Each machine has its own objects and functions, so rows of those must say whose they are.
pub fn keys(asked: &[Key], machines: usize) -> Vec<Key> {
    let asked = if asked.is_empty() { &DEFAULT_KEYS } else { asked };

    let is_ambiguous = machines > 1 && asked.iter().any(|key| matches!(key, Key::Dso | Key::Sym));
    let machine = (is_ambiguous && !asked.contains(&Key::Machine)).then_some(Key::Machine);
    machine.iter().chain(asked).copied().unique().collect()
}

pub fn key_parser(keys: &'static [Key]) -> impl TypedValueParser<Value = Key> {
    let spelling =
        |key: Key| PossibleValue::new(key.name()).aliases((key == Key::Sym).then_some("symbol"));
    PossibleValuesParser::new(keys.iter().copied().map(spelling)).try_map(move |word| {
        keys.iter().copied().find(|&key| spelling(key).matches(&word, false)).ok_or("no such key")
    })
}

/// A word of `--sort` or `--fields`.
pub fn field(word: &str) -> Result<Field, &'static str> {
    Ok(Field::Figure(match word {
        "overhead_children" => Measure::Total,
        "overhead" => Measure::Own,
        "sample" => Measure::Samples,
        "period" => Measure::Period,
        _ => return key_or_label(word).map(Field::Key),
    }))
}

/// Whether there is such a label, only the recording can tell.
fn key_or_label(word: &str) -> Result<Key, &'static str> {
    let name = if word == "symbol" { Key::Sym.name() } else { word };
    let label = || (!word.is_empty()).then(|| Key::Label(word.to_owned().leak()));
    Key::BUILT_IN
        .iter()
        .copied()
        .find(|key| key.name() == name)
        .or_else(label)
        .ok_or("expected a key")
}

pub fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("expected a number from 0 to 100")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_of_code_say_whose_they_are() {
        assert_eq!(keys(&[Key::Sym, Key::Sym], 1), [Key::Sym]);
        assert_eq!(keys(&[Key::Sym], 2), [Key::Machine, Key::Sym]);
        assert_eq!(keys(&[Key::Dso, Key::Machine], 2), [Key::Dso, Key::Machine]);
        assert_eq!(keys(&[Key::Cpu], 2), [Key::Cpu]);
    }
}
