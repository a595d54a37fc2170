//! The report with total times and a call graph under each function.

use anyhow::Result;

use super::race::{Entrant, Race};
use super::{Bench, Row};

const REPORT: &str = "report --stdio --no-inline";

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    Race {
        ours: Entrant::our_report(REPORT),
        perf: Entrant::perf_report(REPORT),
        target: Some(25.0),
    }
    .run(bench)
}
