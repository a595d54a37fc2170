use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use kernray_model::query::{Key, Query};
use kernray_model::{Detail, Profile, Recording};
use kernray_symbols::Bindings;
use kernray_views::{header, report};
use std::path::PathBuf;

use crate::browser::{self, Browser, Setup};
use crate::exit::usage;
use crate::input::Input;
use crate::options::{
    EventOption, GraphChoice, Needs, ProfileOptions, SourceOptions, TableOptions, path,
};
use crate::output;
use crate::progress::watched;

/// Show where the time went, as a table with call trees
///
/// On a terminal this opens a browser, in which ? lists the keys.
#[derive(Args)]
pub struct Report {
    #[command(flatten)]
    table: TableOptions,

    /// How to draw call trees: none, caller or callee, and the least percentage to show
    ///
    /// `caller` puts callers above what they call and is the default; `callee` puts functions above
    /// their callers and is the default with --no-children. For example: -g graph,0.5,caller
    #[arg(short = 'g', long, value_name = "WORD,...", num_args = 0..=1)]
    #[arg(default_missing_value = "graph")]
    call_graph: Option<PathBuf>,

    /// Also show how the recording was made
    #[arg(long)]
    header: bool,

    /// Show only how the recording was made
    #[arg(long)]
    header_only: bool,

    /// How to write the result
    #[arg(long, default_value = "text")]
    format: Format,

    /// Print the report, even on a terminal
    #[arg(long)]
    stdio: bool,

    #[command(flatten)]
    event: EventOption,

    #[command(flatten)]
    source: SourceOptions,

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
        if self.format == Format::Csv && (self.header || self.header_only) {
            return Err(usage("CSV has no place for the header; use `--format json`"));
        }
        self.source.roots()?;
        let mut input = self.profile.open()?;
        if let Some(kind) = self.event.choose(&mut input)?
            && self.table.sort.is_empty()
        {
            self.table.sort = kind.keys().into();
        }
        let outline = input.outline();
        if self.header_only {
            let write =
                if self.format == Format::Json { header::write_json } else { header::write_text };
            return output::to_stdout(|out| write(out, &outline));
        }
        let is_text = self.format == Format::Text;
        if is_text && !self.stdio && !self.header && browser::is_possible() {
            return self.browse(input, &outline, graph);
        }
        let draws_stacks = is_text && outline.events.iter().any(|event| event.has_stacks);
        let mut query =
            self.table.query(outline.machines.len(), draws_stacks, self.profile.filter.filter());
        query.graph = graph.graph(query.children).filter(|_| draws_stacks);
        drop(outline);

        let stacks = query.children || query.graph.is_some();
        let profile = self.load(input, Detail { stacks, ..Detail::default() }, &query, false)?.0;
        let report = report::Report {
            profile,
            query: &query,
            tables: watched("Summing", |_| query.run(profile)).leak(),
            counts: self.table.show_nr_samples,
            sources: self.table.verbose,
            header: self.header,
        };
        output::to_stdout(|out| match self.format {
            Format::Text => report.write_text(out, output::look()),
            Format::Json => report.write_json(out),
            Format::Csv => report.write_csv(out),
        })?;
        self.conclude(profile)
    }

    fn browse(self, input: Input, outline: &Recording, graph: GraphChoice) -> Result<()> {
        let has_stacks = outline.events.iter().any(|event| event.has_stacks);
        let query =
            self.table.query(outline.machines.len(), has_stacks, self.profile.filter.filter());
        let stacks = query.children || graph.graph(false).is_some();
        let graph = graph.even_if_hidden(query.children);
        let (title, roots) = (input.name.clone(), self.source.roots()?.into());
        let (profile, bindings) =
            self.load(input, Detail { stacks, ..browser::detail() }, &query, true)?;
        let (table, style) = (&self.table, self.profile.style.style());
        let setup = Setup { title, query, graph, has_read_stacks: stacks, table, style, roots };
        Browser::open()?.run(profile, &bindings, &setup)?;
        self.conclude(profile)
    }

    fn load(
        &self,
        input: Input,
        mut detail: Detail,
        query: &Query,
        code: bool,
    ) -> Result<(&'static Profile, Bindings)> {
        query.keys.iter().for_each(|key| key.require(&mut detail));
        let (lines, callers) = (query.keys.contains(&Key::Srcline), query.children);
        let name = input.name.clone();
        let (profile, bindings) =
            self.profile.bind(input, Needs { detail, lines, callers, code, ..Needs::default() })?;
        if profile.recording.records == 0 {
            bail!("{name}: it holds only timed regions or call counts; `kernray spans` shows them");
        }
        Ok((profile, bindings))
    }

    fn conclude(&self, profile: &Profile) -> Result<()> {
        output::show_notes(&profile.notes(), self.table.verbose);
        self.event.suggest(&profile.recording);
        self.profile.symbols.strict.check(profile.notes())
    }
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
        assert!(parse("-g -n").table.show_nr_samples);
        assert!(parse("-g none x").reclaim_input().unwrap().graph(true).is_none());
        assert!(parse("-g calee").reclaim_input().is_err());
    }

    #[test]
    fn the_last_of_two_opposites_wins() {
        assert!(!parse("--children --no-children").table.children);
        assert!(!parse("--no-children --children").table.no_children);
        assert_eq!(parse("-s comm --sort dso,symbol").table.sort, [Key::Dso, Key::Sym]);
    }
}
