//! perf's options for what `report` shows of its rows.

use anyhow::Result;
use clap::{Args, ValueEnum};
use kernray_model::query::{Key, Query};
use kernray_views::report::{Field, Layout};
use regex_lite::Regex;

use super::TableOptions;
use super::table::{PARENT, field};

/// perf's, which stands for the system calls and faults of an older kernel.
const DEFAULT_PARENT: &str = "^sys_|^do_page_fault";

#[derive(Args)]
#[command(next_help_heading = "Rows and columns")]
pub struct LayoutOptions {
    /// The columns: overhead, overhead_children, sample, period and any sort key
    ///
    /// Rows go by the first figure. With + in front, they are added to the usual columns.
    #[arg(short = 'F', long, value_name = "[+]FIELD,...", value_parser = fields)]
    fields: Option<Fields>,

    /// Show the sum of each row's periods
    #[arg(long)]
    show_total_period: bool,

    /// Put this between the columns in place of padding, and a dot where a name holds it
    #[arg(short = 't', long, value_name = "TEXT", value_parser = separator)]
    field_separator: Option<String>,

    /// Nest the rows, with a level for each sort key
    #[arg(short = 'H', long, conflicts_with_all = ["children", "fields", "field_separator"])]
    hierarchy: bool,

    /// What percentages are shares of
    #[arg(long, value_name = "BASE", default_value = "absolute")]
    percentage: Percentage,

    /// Leave out the samples that have no name, from the rows and from the shares
    #[arg(short = 'U', long)]
    hide_unresolved: bool,

    /// Group by the caller whose name matches, as the sort key `parent`
    #[arg(short, long, value_name = "REGEX", value_parser = Regex::new)]
    parent: Option<Regex>,

    /// Show only the rows: no headings, and no notes
    #[arg(short, long)]
    pub quiet: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Percentage {
    /// All of the event's samples
    Absolute,
    /// Those that pass the filters
    Relative,
}

#[derive(Clone)]
struct Fields {
    list: Vec<Field>,
    are_added: bool,
}

impl LayoutOptions {
    /// Joins the keys and figures that these options name to those of `--sort`.
    pub fn extend(&self, table: &mut TableOptions) {
        match &self.fields {
            Some(Fields { list, are_added: true }) => table.add(list),
            Some(Fields { list, .. }) => _ = table.sort.splice(..0, list.iter().copied()),
            None => {}
        }
        if self.parent.is_some() {
            table.add(&[Field::Key(PARENT)]);
        }
        table.no_children |= self.hierarchy;
    }

    fn columns(&self) -> &[Field] {
        self.fields.as_ref().filter(|it| !it.are_added).map_or(&[], |it| &it.list)
    }

    /// Whether `--fields` says what rows go by.
    pub fn names_keys(&self) -> bool {
        self.columns().iter().any(|field| matches!(field, Field::Key(_)))
    }

    pub fn query(&self, query: Query) -> Query {
        let figure = |field: &Field| if let Field::Figure(it) = *field { Some(it) } else { None };
        Query {
            order: self.columns().iter().find_map(figure).unwrap_or_default(),
            relative: self.percentage == Percentage::Relative,
            named_only: self.hide_unresolved,
            ..query
        }
    }

    pub fn layout(&self, layout: Layout) -> Layout {
        Layout {
            fields: self.columns().into(),
            periods: layout.periods || self.show_total_period,
            quiet: self.quiet,
            separator: self.field_separator.clone(),
            hierarchy: self.hierarchy,
            ..layout
        }
    }

    /// What a parent's name must match, if rows go by parents.
    pub fn parent(&self, keys: &[Key]) -> Result<Option<Regex>> {
        let pattern = self.parent.clone().map_or_else(|| Regex::new(DEFAULT_PARENT), Ok)?;
        Ok(keys.contains(&PARENT).then_some(pattern))
    }

    /// Whether the browser cannot show what was asked for.
    pub fn needs_text(&self) -> bool {
        self.hierarchy || self.field_separator.is_some()
    }
}

fn fields(text: &str) -> Result<Fields, &'static str> {
    let (words, are_added) = text.strip_prefix('+').map_or((text, false), |rest| (rest, true));
    Ok(Fields { list: words.split(',').map(field).collect::<Result<_, _>>()?, are_added })
}

fn separator(text: &str) -> Result<String, &'static str> {
    match text {
        "" | "." => Err("expected some text other than a dot"),
        _ => Ok(text.into()),
    }
}
