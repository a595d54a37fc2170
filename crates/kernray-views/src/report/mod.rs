//! Where the time went: a query's tables as text, JSON or CSV.

mod chains;
mod csv;
mod hierarchy;
mod json;
pub mod stats;
mod text;
pub mod tree;

use kernray_model::query::{Cell, Key, Measure, Query, Row, Table};
use kernray_model::{FunctionId, ObjectId, Profile, Reason};

pub(crate) use self::text::heading;

pub struct Report<'a> {
    pub profile: &'a Profile,
    pub query: &'a Query,
    pub tables: &'a [Table],
    pub layout: &'a Layout,
}

/// What a report shows of its tables. All but `sources` and `header` are for text.
#[derive(Clone, Default)]
pub struct Layout {
    /// The first columns, in place of the shares. The keys that it leaves out follow.
    pub fields: Vec<Field>,
    /// Show sample counts, and the sums of their periods.
    pub counts: bool,
    pub periods: bool,
    /// Show where each name came from.
    pub sources: bool,
    /// Show how the recording was made.
    pub header: bool,
    /// Show nothing but the rows.
    pub quiet: bool,
    /// What stands between columns, in place of padding.
    pub separator: Option<String>,
    /// Nest the rows, with a level for each key.
    pub hierarchy: bool,
    /// What stands beside a branch or a chain.
    pub graph_value: Measure,
    /// How many chains a row may list.
    pub most_chains: Option<usize>,
}

/// A column of the text report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    Figure(Measure),
    Key(Key),
}

/// The object that a row lies in, if its keys tell.
pub fn object_of(row: &Row) -> Option<ObjectId> {
    row.cells.iter().find_map(|cell| match cell {
        Cell::Dso(object) | Cell::Sym(object, _) => Some(*object),
        _ => None,
    })
}

pub fn function_of(row: &Row) -> Option<Result<FunctionId, Reason>> {
    row.cells.iter().find_map(|cell| match cell {
        Cell::Sym(_, function) => Some(*function),
        _ => None,
    })
}
