//! Two recordings side by side. Rows are matched by name, never by address.

mod compute;
mod flame;
mod functions;
mod json;
mod page;
mod regions;
mod statistics;
mod subject;
#[cfg(test)]
mod tests;
mod text;
mod weighed;

use itertools::Itertools;
use kernray_model::query::Key;
use kernray_model::{EventId, Note, Profile};

pub use self::compute::Compute;
pub use self::functions::Functions;
use self::statistics::{Change, Verdict};
use self::subject::RowKey;
pub use self::weighed::Weighed;

/// One of the two recordings.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub name: &'a str,
    pub profile: &'a Profile,
    /// Which samples are compared, if any are.
    pub event: EventId,
    /// That event's.
    pub sums: &'a [Weighed],
    pub notes: &'a [&'a Note],
    /// What is compared was counted, and has no sampling error.
    pub is_exact: bool,
}

/// Before, and after.
pub type Sides<'a> = [Side<'a>; 2];

fn are_exact(sides: Sides) -> bool {
    sides.iter().all(|side| side.is_exact)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Measure {
    /// Of the recording. It changes by percentage points.
    Share,
    /// The sum of the periods. It changes by a percentage of the whole recording before.
    Amount,
    /// Of a region's lengths. It changes by a percentage of itself.
    Median,
}

pub struct Comparison<'a> {
    sides: Sides<'a>,
    measure: Measure,
    /// Which parts of a row's subject tell it from others.
    keys: &'a [Key],
    /// Real changes first, and larger ones before smaller.
    rows: Vec<Row>,
    compute: Compute,
}

struct Row {
    subject: RowKey,
    /// Of samples or spans.
    counts: [u64; 2],
    values: [Option<f64>; 2],
    unit: &'static str,
    /// In percent, if both sides have a value.
    change: Option<Change>,
}

impl Row {
    fn verdict(&self) -> Verdict {
        let one_sided = if self.values[0].is_none() { Verdict::Added } else { Verdict::Removed };
        self.change.map_or(one_sided, Change::verdict)
    }

    fn size(&self) -> f64 {
        self.change.map_or(0.0, |change| change.size)
    }
}

impl<'a> Comparison<'a> {
    fn new(sides: Sides<'a>, measure: Measure, keys: &'a [Key], mut rows: Vec<Row>) -> Self {
        let is_noise = |row: &Row| row.verdict() == Verdict::Noise;
        rows.sort_by(|a, b| {
            (is_noise(a).cmp(&is_noise(b)))
                .then(b.size().abs().total_cmp(&a.size().abs()))
                .then_with(|| a.subject.cmp(&b.subject))
        });
        Self { sides, measure, keys, rows, compute: Compute::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// What has grown by more than `percent` and by more than chance, worst first.
    pub fn grown_above(&self, percent: f64) -> Vec<String> {
        let has_grown = |row: &&Row| row.verdict() == Verdict::Grew && row.size() > percent;
        let describe = |row: &Row| format!("{} ({:+.2}%)", row.subject.title(), row.size());
        self.rows.iter().filter(has_grown).map(describe).collect()
    }

    /// The rows in which a growth by `percent` would pass for chance, and their errors.
    pub fn too_uncertain_for(&self, percent: f64) -> Vec<String> {
        let errors = self.rows.iter().filter_map(|row| Some((row, row.change?.error)));
        let errors = errors.filter(|&(_, error)| error > percent);
        let describe = |(row, error): (&Row, f64)| match error.is_finite() {
            true => format!("{} (±{error:.2})", row.subject.title()),
            false => format!("{} (too few)", row.subject.title()),
        };
        errors.sorted_by(|a, b| b.1.total_cmp(&a.1)).map(describe).collect()
    }
}
