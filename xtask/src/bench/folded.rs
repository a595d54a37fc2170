//! Folded stacks, for a flame graph. With perf those take `perf script` and then a collapser;
//! only the first of the two is timed, which favours perf.

use anyhow::Result;

use super::race::{Entrant, Race};
use super::{Bench, Row, counts, script};

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let arguments = "export --format folded --no-inline";
    let ours = Entrant { arguments, to_count: "", count: counts::of_folded };
    Race { ours, perf: script::SCRIPT, target: None }.run(bench)
}
