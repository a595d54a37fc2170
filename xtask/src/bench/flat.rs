//! The flat report: each function's own samples.

use anyhow::Result;

use super::{Aim, Bench, Row, race};

pub const REPORT: &str = "report --stdio --no-children -g none --no-inline";

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    race::run(bench, REPORT, race::REPORTS, Aim::Faster { times: 15.0, leaner: 4.0 })
}
