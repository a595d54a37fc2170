//! Every sample with its stack, as text.

use anyhow::Result;

use super::race::{Entrant, Race};
use super::{Bench, Row, counts};

pub const SCRIPT: Entrant =
    Entrant { arguments: "script --no-inline", to_count: "", count: counts::of_script };

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    Race { ours: SCRIPT, perf: SCRIPT, target: None }.run(bench)
}
