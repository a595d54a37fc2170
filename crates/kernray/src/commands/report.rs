use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, Args, ValueEnum};
use kernray_model::query::{Key, Query};
use kernray_model::{Detail, Recording};
use kernray_views::{header, report};

use crate::exit::usage;
use crate::options::{GraphChoice, ProfileOptions, path};
use crate::output;
use crate::progress::watched;

/// Show where the time went, as a table with call trees
#[derive(Args)]
#[command(mut_arg("dsos", |dsos| dsos.short('d')))]
pub struct Report {
    /// What to group rows by [default: comm,dso,sym]
    #[arg(short, long, value_name = "KEY,...", value_delimiter = ',', action = ArgAction::Set)]
    #[arg(value_parser = key_parser())]
    sort: Vec<Key>,

    /// How to draw call trees: none, caller or callee, and the least percentage to show
    ///
    /// `caller` puts callers above what they call and is the default; `callee` puts functions above
    /// their callers and is the default with --no-children. For example: -g graph,0.5,caller
    #[arg(short = 'g', long, value_name = "WORD,...", num_args = 0..=1)]
    #[arg(default_missing_value = "graph")]
    call_graph: Option<PathBuf>,

    /// Also show each row's total with its callees (the default for text)
    #[arg(long, overrides_with = "no_children")]
    children: bool,

    /// Show only each row's own time
    #[arg(long)]
    no_children: bool,

    /// Leave out rows below this percentage
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = percent)]
    percent_limit: f64,

    /// Show sample counts
    #[arg(short = 'n', long)]
    show_nr_samples: bool,

    /// Show where each name came from
    #[arg(short, long)]
    verbose: bool,

    /// Also show how the recording was made
    #[arg(long)]
    header: bool,

    /// Show only that
    #[arg(long)]
    header_only: bool,

    /// How to write the result
    #[arg(long, default_value = "text")]
    format: Format,

    /// Print the report, even on a terminal
    #[arg(long)]
    stdio: bool,

    #[command(flatten)]
    pub profile: ProfileOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
}

impl Report {
    /// `-g` takes the next word if there is one, and that may have been meant as the input.
    pub fn reclaim_input(&mut self) -> Result<GraphChoice> {
        let Some(word) = self.call_graph.clone() else { return Ok(GraphChoice::default()) };
        word.to_string_lossy().parse().or_else(|complaint: String| {
            let file = path::expand_home(&word);
            let is_input = file.as_os_str() == "-" || !path::is_missing(&file);
            if !is_input || self.profile.input.named().is_some() {
                return Err(usage(format!("{complaint}, and that is not the input file either")));
            }
            self.profile.input.default_to(file);
            self.call_graph = None;
            Ok(GraphChoice::default())
        })
    }

    pub fn run(mut self) -> Result<()> {
        let graph = self.reclaim_input()?;
        let input = self.profile.open()?;
        let outline = input.outline();
        if self.header_only {
            let write =
                if self.format == Format::Json { header::write_json } else { header::write_text };
            return output::to_stdout(|out| write(out, &outline));
        }
        let query = self.query(&outline, graph);
        drop(outline);

        let mut detail =
            Detail { stacks: query.children || query.graph.is_some(), ..Detail::default() };
        query.keys.iter().for_each(|key| key.require(&mut detail));
        self.profile.symbols.needs_lines = query.keys.contains(&Key::Srcline);
        let profile = self.profile.load(input, detail, query.children)?;
        let report = report::Report {
            profile,
            query: &query,
            tables: watched("Summing", |_| query.run(profile)).leak(),
            counts: self.show_nr_samples,
            sources: self.verbose,
            header: self.header,
        };
        output::to_stdout(|out| match self.format {
            Format::Text => report.write_text(out, output::look()),
            Format::Json => report.write_json(out),
            Format::Csv => report.write_csv(out),
        })?;
        output::show_notes(&profile.notes(), false);
        self.profile.symbols.judge(profile)
    }

    fn query(&self, outline: &Recording, graph: GraphChoice) -> Query {
        let draws_stacks =
            self.format == Format::Text && outline.events.iter().any(|event| event.has_stacks);
        let children = self.children || (draws_stacks && !self.no_children);
        Query {
            keys: keys(&self.sort, outline.machines.len()),
            filter: self.profile.filter.filter(),
            children,
            graph: graph.graph(children).filter(|_| draws_stacks),
            percent_limit: self.percent_limit,
        }
    }
}

/// Each machine has its own objects and functions, so rows of those must say whose they are.
fn keys(asked: &[Key], machines: usize) -> Vec<Key> {
    let asked = if asked.is_empty() { &[Key::Comm, Key::Dso, Key::Sym] } else { asked };
    let mut keys = Vec::new();
    let is_ambiguous = machines > 1 && asked.iter().any(|key| matches!(key, Key::Dso | Key::Sym));
    if is_ambiguous && !asked.contains(&Key::Machine) {
        keys.push(Key::Machine);
    }
    for key in asked {
        if !keys.contains(key) {
            keys.push(*key);
        }
    }
    keys
}

fn key_parser() -> impl TypedValueParser<Value = Key> {
    let spelling =
        |key: Key| PossibleValue::new(key.name()).aliases((key == Key::Sym).then_some("symbol"));
    PossibleValuesParser::new(Key::ALL.map(spelling)).try_map(move |word| {
        Key::ALL.into_iter().find(|&key| spelling(key).matches(&word, false)).ok_or("no such key")
    })
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("expected a number from 0 to 100")
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::Cli;
    use crate::commands::Command;

    fn parse(line: &str) -> Report {
        match Cli::parse_from(["kernray", "report"].into_iter().chain(line.split(' '))).command {
            Command::Report(report) => *report,
            _ => unreachable!(),
        }
    }

    #[test]
    fn a_bare_g_leaves_the_next_file_or_option_alone() {
        let mut report = parse("-g Cargo.toml");
        assert_eq!(report.reclaim_input().unwrap(), GraphChoice::default());
        assert_eq!(report.profile.input.named().unwrap(), "Cargo.toml");
        assert!(parse("-g -n").show_nr_samples);
        assert!(parse("-g none x").reclaim_input().unwrap().graph(true).is_none());
        assert!(parse("-g calee").reclaim_input().is_err());
    }

    #[test]
    fn the_last_of_two_opposites_wins() {
        assert!(!parse("--children --no-children").children);
        assert!(!parse("--no-children --children").no_children);
        assert_eq!(parse("-s comm --sort dso,symbol").sort, [Key::Dso, Key::Sym]);
    }

    #[test]
    fn rows_of_code_say_whose_they_are() {
        assert_eq!(keys(&[Key::Sym, Key::Sym], 1), [Key::Sym]);
        assert_eq!(keys(&[Key::Sym], 2), [Key::Machine, Key::Sym]);
        assert_eq!(keys(&[Key::Dso, Key::Machine], 2), [Key::Dso, Key::Machine]);
        assert_eq!(keys(&[Key::Cpu], 2), [Key::Cpu]);
    }
}
