//! A million of the scheduler's tracepoints, printed with their fields.

use std::fs;

use anyhow::{Result, ensure};

use super::{Aim, Bench, Row, race};
use crate::process;

const FILE: &str = "tracepoints.data";
const EVENTS: &str = "sched:sched_switch,sched:sched_waking,sched:sched_stat_runtime";
const LEAST_LINES: usize = 1_000_000;

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    record(bench)?;
    let script = |program| bench.command(program, &format!("script -i {FILE}"));
    // Versions of perf pad the first columns differently, and order equal times as they came.
    let lines = |program| {
        let text = process::output(script(program).args(["-F", "time,event,trace"]))?;
        let mut lines: Vec<String> = text.lines().map(|line| line.trim().into()).collect();
        lines.sort_unstable();
        anyhow::Ok(lines)
    };
    let (ours, mut peers) = (lines(&bench.kernray)?, Vec::new());
    ensure!(ours.len() >= LEAST_LINES, "{FILE} has only {} events; remove it", ours.len());
    for perf in &bench.perfs {
        let peer = bench.version(perf)?;
        ensure!(lines(perf)? == ours, "{peer} prints other lines");
        peers.push((peer, script(perf)));
    }
    // A child's peak memory starts at its parent's.
    drop(ours);
    race::against(bench, script(&bench.kernray), peers, Aim::Faster { times: 5.0, leaner: 1.0 })
}

/// Two processes pass a token to and fro, which makes about six events each time.
fn record(bench: &Bench) -> Result<()> {
    if bench.folder.join(FILE).exists() {
        return Ok(());
    }
    ensure!(process::is_root(), "only root may record tracepoints");
    let perf = &bench.perfs[0];
    let mut record = bench.command(perf, &format!("record -N -m 64M -e {EVENTS} -o new.data"));
    process::output(record.arg(perf).args(["bench", "sched", "pipe", "--loop", "200000"]))?;
    Ok(fs::rename(bench.folder.join("new.data"), bench.folder.join(FILE))?)
}
