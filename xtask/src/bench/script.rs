//! Every sample with its stack, as text.

use anyhow::Result;

use super::race::{self, Counter};
use super::{Aim, Bench, Row, counts};

pub const SCRIPT: &str = "script --no-inline";
const COUNTER: Counter = Counter { arguments: "", read: counts::of_script };

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    race::run(bench, SCRIPT, [COUNTER; 2], Aim::Faster { times: 15.0, leaner: 1.0 })
}
