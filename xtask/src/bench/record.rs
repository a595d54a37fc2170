//! `kernray record` beside `perf record`: what sampling costs, and how soon it starts and stops.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::measure::{self, Cost};
use super::{Aim, Bench, Row, table};
use crate::process;

const RECORD: &str = "record -e cpu-clock -g -F 20000 -o record.data";
const BUSY_BRIEFLY: &str = "dd if=/dev/zero of=/dev/null bs=1M count=20";

/// The whole run, around a command that does next to nothing.
pub fn start_and_stop(bench: &Bench) -> Result<Vec<Row>> {
    let cost = |program: &Path| {
        let mut command = bench.command(program, &format!("{RECORD} {BUSY_BRIEFLY}"));
        // The first run fills perf's cache of build ids.
        process::output(&mut command)?;
        measure::median(&mut command, bench.runs)
    };
    let ours = cost(&bench.kernray)?;
    let row = |perf: &Path| {
        Ok(Row { peer: bench.version(perf)?, ours, theirs: cost(perf)?, aim: Aim::NO_WORSE })
    };
    bench.perfs.iter().map(|perf| row(perf)).collect()
}

/// The recorder's own processor time, and its losses, while it watches every CPU's worth of work.
pub fn cost(bench: &Bench) -> Result<Vec<Row>> {
    let copy = || bench.command("dd".as_ref(), "if=/dev/zero of=/dev/null bs=512").spawn();
    let cpus = std::thread::available_parallelism()?.get();
    let mut workers = (0..cpus).map(|_| copy()).collect::<Result<Vec<_>, _>>()?;
    let pids: Vec<_> = workers.iter().map(|worker| worker.id().to_string()).collect();
    let rows = race(bench, &format!("{RECORD} -p {} sleep 5", pids.join(",")));
    for worker in &mut workers {
        worker.kill().and_then(|()| worker.wait())?;
    }
    rows
}

fn race(bench: &Bench, arguments: &str) -> Result<Vec<Row>> {
    let run = |program: &Path| -> Result<(Cost, u64)> {
        let (mut costs, mut lost) = (Vec::new(), 0);
        for _ in 0..bench.runs {
            costs.push(measure::processor_time(&mut bench.command(program, arguments))?);
            lost += lost_samples(&mut bench.command(&bench.kernray, "report -i record.data"))?;
        }
        costs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        Ok((costs[costs.len() / 2], lost))
    };
    let (ours, our_losses) = run(&bench.kernray)?;
    let row = |perf: &Path| {
        let (theirs, losses) = run(perf)?;
        let verdict = table::verdict(our_losses <= losses);
        let version = bench.version(perf)?;
        let peer = format!("{version}, CPU time; lost {losses} to our {our_losses}: {verdict}");
        Ok(Row { peer, ours, theirs, aim: Aim::NO_WORSE })
    };
    bench.perfs.iter().map(|perf| row(perf)).collect()
}

fn lost_samples(report: &mut Command) -> Result<u64> {
    let report = process::output(report.args(["--format", "json", "--sort", "mode"]))?;
    let report: serde_json::Value = serde_json::from_str(&report)?;
    let mut notes = report["notes"].as_array().context("the report has no notes")?.iter();
    let note = notes.find(|note| note["code"] == "lost-samples");
    Ok(note.and_then(|note| note["samples"].as_u64()).unwrap_or(0))
}
