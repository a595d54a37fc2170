//! A profile for the Firefox Profiler, against `samply import`. Neither compresses it. samply leaves
//! the naming of functions for later, which favours it, so only the totals can be compared.

use std::fs::File;
use std::io::BufReader;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Aim, Bench, Row, race, recording};
use crate::{debian, process};

pub const EXPORT: &str = "export --format firefox --no-inline";

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    recording::make(bench)?;
    let samply = debian::SAMPLY.fetch()?.join("run/samply");
    // With one output, each would spend time on deleting the other's.
    let tried = |program, job, output| {
        let command = || bench.command(program, &format!("{job} -o {output} {}", recording::FILE));
        process::output(&mut command())?;
        anyhow::Ok((samples(bench, output)?, command()))
    };
    let (our_samples, ours) = tried(&bench.kernray, EXPORT, "kernray.json")?;
    let (their_samples, theirs) = tried(&samply, "import --save-only", "samply.json")?;
    ensure!(
        their_samples.abs_diff(our_samples) <= our_samples / 100,
        "samply has {their_samples} samples, not {our_samples}"
    );
    let aim = Aim::Faster { times: 10.0, leaner: 4.0 };
    race::against(bench, ours, vec![(bench.version(&samply)?, theirs)], aim)
}

fn samples(bench: &Bench, output: &str) -> Result<u64> {
    let file = BufReader::new(File::open(bench.folder.join(output))?);
    let profile: Value = serde_json::from_reader(file)?;
    let threads = profile["threads"].as_array().context("the profile has no threads")?;
    Ok(threads.iter().filter_map(|thread| thread["samples"]["length"].as_u64()).sum())
}
