//! The flat report: each function's own samples.

use anyhow::Result;

use super::race::{Entrant, Race};
use super::{Bench, Row};

const REPORT: &str = "report --stdio --no-children -g none --no-inline";

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    Race {
        ours: Entrant::our_report(REPORT),
        perf: Entrant::perf_report(REPORT),
        target: Some(8.0),
    }
    .run(bench)
}
