//! Where the time went: a query's tables as text, JSON or CSV.

mod csv;
mod json;
mod text;
pub mod tree;

use kernray_model::query::{Cell, Query, Row, Table};
use kernray_model::{FunctionId, ObjectId, Profile, Reason};

pub(crate) use self::text::heading;

pub struct Report<'a> {
    pub profile: &'a Profile,
    pub query: &'a Query,
    pub tables: &'a [Table],
    /// Show sample counts in text too.
    pub counts: bool,
    /// Show where each name came from.
    pub sources: bool,
    /// Show how the recording was made.
    pub header: bool,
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
