//! kernray and each perf, doing one job on the large recording.

use std::io::{BufRead, BufReader};
use std::iter::once;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::counts::{self, Counts};
use super::{Aim, Bench, Row, measure, recording};

/// How to get each function's samples out of a program.
pub struct Counter {
    /// More arguments, for the untimed run whose output `read` reads.
    pub arguments: &'static str,
    pub read: fn(&mut dyn BufRead) -> Result<Counts>,
}

pub const REPORTS: [Counter; 2] = [
    Counter { arguments: "--format json", read: counts::of_json },
    Counter { arguments: "-n", read: counts::of_perf_report },
];

/// The runs that count also warm the page cache for those that are timed.
pub fn run(bench: &Bench, job: &str, [ours, perfs]: [Counter; 2], aim: Aim) -> Result<Vec<Row>> {
    recording::make(bench)?;
    let command = |program: &Path| bench.command(program, &format!("{job} -i {}", recording::FILE));
    let our_counts = ours.count(command(&bench.kernray))?;
    let mut peers = Vec::new();
    for perf in &bench.perfs {
        let peer = bench.version(perf)?;
        let counts = perfs.count(command(perf))?;
        our_counts.check_against(&counts).with_context(|| format!("{peer} disagrees"))?;
        peers.push((peer, command(perf)));
    }
    against(bench, command(&bench.kernray), peers, aim)
}

/// Times our command in turn with those of the named peers.
pub fn against(
    bench: &Bench,
    mut ours: Command,
    mut peers: Vec<(String, Command)>,
    aim: Aim,
) -> Result<Vec<Row>> {
    let commands = once(&mut ours).chain(peers.iter_mut().map(|(_, command)| command));
    let costs = measure::in_turns(commands.collect(), bench.runs)?;
    let row = |((peer, _), &theirs)| Row { peer, ours: costs[0], theirs, aim };
    Ok(peers.into_iter().zip(&costs[1..]).map(row).collect())
}

impl Counter {
    pub fn count(&self, mut command: Command) -> Result<Counts> {
        command.args(self.arguments.split_whitespace());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let counts = (self.read)(&mut BufReader::new(child.stdout.take().context("no output")?));
        let status = child.wait()?;
        let counts = counts.with_context(|| format!("cannot read the output of {command:?}"))?;
        ensure!(status.success(), "{command:?} failed with {status}");
        Ok(counts)
    }
}
