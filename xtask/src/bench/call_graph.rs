//! The report with total times and a call graph under each function.

use anyhow::Result;

use super::{Aim, Bench, Row, race};

pub const REPORT: &str = "report --stdio --no-inline";

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    race::run(bench, REPORT, race::REPORTS, Aim::Faster { times: 60.0, leaner: 10.0 })
}
