use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use kernray_formats::perf::PerfData;
use kernray_model::query::{Graph, Key, Query};
use kernray_model::{Detail, Profile, Recording};
use kernray_symbols::Bindings;
use kernray_views::header;
use kernray_views::report::{self, Field, Layout, stats};
use std::path::PathBuf;

use crate::browser::{self, Browser, Setup};
use crate::exit::usage;
use crate::input::Input;
use crate::options::table::PARENT;
use crate::options::{
    EventOption, GraphChoice, LayoutOptions, Needs, ProfileOptions, SourceOptions, TableOptions,
    path,
};
use crate::progress::watched;
use crate::{output, perf_habits};

/// Show where the time went, as a table with call trees
///
/// On a terminal this opens a browser, in which ? lists the keys.
#[derive(Args)]
pub struct Report {
    #[command(flatten)]
    table: TableOptions,

    /// How to draw call trees: their form, their order, and the least percentage to show
    ///
    /// The forms are graph, fractal (shares of each fork), flat and folded (whole chains), and none.
    /// `caller` puts callers above what they call and is the default; `callee` puts functions above
    /// their callers and is the default with --no-children. `count` and `period` show those in
    /// place of shares. A second number limits a row's chains. For example: -g graph,0.5,caller
    #[arg(short = 'g', long, value_name = "WORD,...", num_args = 0..=1)]
    #[arg(default_missing_value = "graph")]
    call_graph: Option<PathBuf>,

    /// The same as -g caller
    #[arg(short = 'G', long)]
    inverted: bool,

    /// Count only this many frames of each stack, from the innermost
    #[arg(long, value_name = "FRAMES")]
    max_stack: Option<usize>,

    /// Show only how many records there are of each type
    #[arg(long, conflicts_with_all = ["format", "header_only"])]
    stats: bool,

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
    layout: LayoutOptions,

    #[command(flatten, next_help_heading = None)]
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
                let refuse = |word| perf_habits::refuse_word("report -g", word);
                word.to_string_lossy().split(',').try_for_each(refuse)?;
                return Err(usage(format!("{complaint}, and that is not the input file either")));
            }
            self.profile.input.default_to(file);
            self.call_graph = None;
            Ok(GraphChoice::default())
        })
    }

    pub fn run(mut self) -> Result<()> {
        let graph = self.reclaim_input()?;
        let graph = if self.inverted { graph.inverted() } else { graph };
        let is_text = self.format == Format::Text;
        if self.format == Format::Csv && (self.header || self.header_only) {
            return Err(usage("CSV has no place for the header; use `--format json`"));
        }
        if self.layout.needs_text() && !is_text {
            return Err(usage("`--hierarchy` and `--field-separator` are for `--format text`"));
        }
        self.source.roots()?;
        let mut input = self.profile.open()?;
        if let Some(kind) = self.event.choose(&mut input)?
            && self.table.keys().is_empty()
            && !self.layout.names_keys()
        {
            self.table.sort.extend(kind.keys().iter().copied().map(Field::Key));
        }
        self.layout.extend(&mut self.table);
        let outline = input.outline();
        if self.header_only {
            let write = if is_text { header::write_text } else { header::write_json };
            return output::paged(is_text, |out| write(out, &outline));
        }
        if self.stats {
            return self.count_records(&input);
        }
        let prints = self.stdio || self.header || self.layout.needs_text() || graph.needs_text();
        if is_text && !prints && browser::is_possible() {
            return self.browse(input, &outline, graph);
        }
        let draws_stacks = is_text && outline.events.iter().any(|event| event.has_stacks);
        let mut query = self.query(&outline, draws_stacks);
        query.graph = graph.graph(query.children).filter(|_| draws_stacks);
        drop(outline);

        let stacks = query.children || query.graph.is_some();
        let (detail, tree) =
            (Detail { stacks, ..Detail::default() }, graph.even_if_hidden(query.children));
        let profile = self.load(input, detail, &query, tree, false)?.0;
        let layout = &graph.layout(self.layout());
        // In a hierarchy, rows that are too light to show still count for their groups.
        let percent_limit = if layout.hierarchy { 0.0 } else { query.percent_limit };
        let tables = watched("Summing", |_| Query { percent_limit, ..query.clone() }.run(profile));
        let report = report::Report { profile, query: &query, tables: tables.leak(), layout };
        output::paged(is_text, |out| match self.format {
            Format::Text => report.write_text(out, output::look()),
            Format::Json => report.write_json(out),
            Format::Csv => report.write_csv(out),
        })?;
        self.conclude(profile)
    }

    fn query(&self, outline: &Recording, draws_stacks: bool) -> Query {
        let filter = self.profile.filter.filter();
        self.layout.query(self.table.query(outline.machines.len(), draws_stacks, filter))
    }

    fn layout(&self) -> Layout {
        self.layout.layout(Layout { header: self.header, ..self.table.layout() })
    }

    fn count_records(&self, input: &Input) -> Result<()> {
        let records = input.perf_data().map(PerfData::count_records).transpose();
        let records = records.with_context(|| input.name.clone())?.unwrap_or_default();
        let recording = input.read_even_if_empty(&Detail::default())?;
        output::paged(true, |out| stats::write(out, &records, &recording))?;
        output::show_notes(&recording.notes.iter().collect::<Vec<_>>(), self.table.verbose);
        self.profile.symbols.strict.check(&recording.notes)
    }

    fn browse(self, input: Input, outline: &Recording, graph: GraphChoice) -> Result<()> {
        let query = self.query(outline, outline.events.iter().any(|event| event.has_stacks));
        let stacks = query.children || graph.graph(false).is_some();
        let graph = graph.even_if_hidden(query.children);
        let (title, roots) = (input.name.clone(), self.source.roots()?.into());
        let (profile, bindings) =
            self.load(input, Detail { stacks, ..browser::detail() }, &query, graph, true)?;
        let (layout, style) = (self.layout(), self.profile.style.style());
        let setup = Setup { title, query, graph, has_read_stacks: stacks, layout, style, roots };
        Browser::open()?.run(profile, &bindings, &setup)?;
        self.conclude(profile)
    }

    fn load(
        &self,
        input: Input,
        mut detail: Detail,
        query: &Query,
        graph: Graph,
        code: bool,
    ) -> Result<(&'static Profile, Bindings)> {
        // Parents are found after naming, so no reader is asked for them.
        query.keys.iter().filter(|&&key| key != PARENT).for_each(|key| key.require(&mut detail));
        let parent = self.layout.parent(&query.keys)?.map(|pattern| (pattern, graph.direction));
        detail.stacks |= parent.is_some();
        let (lines, callers) = (query.keys.iter().any(Key::needs_lines), query.children);
        let (name, max_stack) = (input.name.clone(), self.max_stack);
        let needs = Needs {
            detail,
            lines,
            callers,
            rows: true,
            code,
            max_stack,
            parent,
            ..Needs::default()
        };
        let (profile, bindings) = self.profile.bind(input, needs)?;
        if !profile.recording.is_sampled() {
            bail!("{name}: it holds only timed regions or call counts; `kernray spans` shows them");
        }
        Ok((profile, bindings))
    }

    fn conclude(&self, profile: &Profile) -> Result<()> {
        if !self.layout.quiet {
            output::show_notes(&profile.notes(), self.table.verbose);
            self.event.suggest(&profile.recording);
        }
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
        assert_eq!(parse("-s comm --sort dso,symbol").table.keys(), [Key::Dso, Key::Sym]);
    }
}
