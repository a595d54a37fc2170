//! kernray and each perf, doing one job on the large recording.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use super::counts::{self, Counts};
use super::measure::{self, Cost};
use super::{Bench, Row, recording};
use crate::process;

pub struct Race {
    pub ours: Entrant,
    pub perf: Entrant,
    /// How many times as fast as perf kernray should be, in less memory.
    pub target: Option<f64>,
}

pub struct Entrant {
    pub arguments: &'static str,
    /// More arguments for the untimed run whose output `count` reads.
    pub to_count: &'static str,
    pub count: fn(&mut dyn BufRead) -> Result<Counts>,
}

impl Race {
    pub fn run(&self, bench: &Bench) -> Result<Vec<Row>> {
        recording::make(bench)?;
        let (our_counts, ours) = self.ours.run(bench, &bench.kernray)?;
        let against = |perf: &Path| {
            let peer = process::output(&mut bench.command(perf, "--version"))?;
            let peer = peer.trim().replace(" version", "");
            let (counts, theirs) = self.perf.run(bench, perf)?;
            our_counts.check_against(&counts).with_context(|| format!("{peer} disagrees"))?;
            Ok(Row { peer, ours, theirs, target: self.target })
        };
        bench.perfs.iter().map(|perf| against(perf)).collect()
    }
}

impl Entrant {
    pub fn our_report(arguments: &'static str) -> Self {
        Self { arguments, to_count: "--format json", count: counts::of_json }
    }

    pub fn perf_report(arguments: &'static str) -> Self {
        Self { arguments, to_count: "-n", count: counts::of_perf_report }
    }

    /// The run that counts also warms the page cache for those that are timed.
    fn run(&self, bench: &Bench, program: &Path) -> Result<(Counts, Cost)> {
        let arguments = format!("{} -i {}", self.arguments, recording::FILE);
        let mut command = bench.command(program, &format!("{arguments} {}", self.to_count));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let counts = (self.count)(&mut BufReader::new(child.stdout.take().context("no output")?));
        let status = child.wait()?;
        let counts = counts.with_context(|| format!("cannot read the output of {command:?}"))?;
        ensure!(status.success(), "{command:?} failed with {status}");
        Ok((counts, measure::median(&mut bench.command(program, &arguments), bench.runs)?))
    }
}
