//! A million events paired into intervals: a guest's exits, and threads' waits.

mod busy_host;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Aim, Bench, Row, race};
use crate::process;

const AIM: Aim = Aim::Faster { times: 5.0, leaner: 1.0 };

/// Both programs must arrive at one total time.
struct Job {
    file: &'static str,
    ours: &'static str,
    /// Where our JSON has its rows, and which of them perf sums.
    rows: (&'static str, fn(&Value) -> bool),
    perfs: &'static str,
    /// What stands before perf's total, and its unit in nanoseconds.
    total: (&'static str, f64),
}

pub fn exits(bench: &Bench) -> Result<Vec<Row>> {
    let command = "kvm -i exits.data stat report";
    let job = Job {
        file: "exits.data",
        ours: command,
        rows: ("/rows", |_| true),
        perfs: command,
        total: ("Total events handled time:", 1e3),
    };
    job.run(bench, busy_host::exits)
}

pub fn waits(bench: &Bench) -> Result<Vec<Row>> {
    let job = Job {
        file: "switches.data",
        ours: "report -i switches.data --event wall --sort comm,tid,phase -n",
        rows: ("/events/0/rows", |row| row["phase"] == "running"),
        perfs: "sched -i switches.data timehist -s",
        total: ("Total run time (msec):", 1e6),
    };
    job.run(bench, busy_host::switches)
}

impl Job {
    fn run(&self, bench: &Bench, make: fn() -> Vec<u8>) -> Result<Vec<Row>> {
        fs::write(bench.folder.join(self.file), make())?;
        let (ours, mut peers) = (self.our_total(bench)?, Vec::new());
        for perf in &bench.perfs {
            let (peer, theirs) = (bench.version(perf)?, self.perfs_total(bench, perf)?);
            ensure!((ours / theirs - 1.0).abs() < 0.001, "{peer} sums {theirs} ns, and we {ours}");
            peers.push((peer, bench.command(perf, self.perfs)));
        }
        race::against(bench, bench.command(&bench.kernray, self.ours), peers, AIM)
    }

    fn our_total(&self, bench: &Bench) -> Result<f64> {
        let command = &mut bench.command(&bench.kernray, &format!("{} --format json", self.ours));
        let json: Value = serde_json::from_str(&process::output(command)?)?;
        let rows = json.pointer(self.rows.0).and_then(Value::as_array).context("no rows")?;
        Ok(rows
            .iter()
            .filter(|row| self.rows.1(row))
            .filter_map(|row| row["period"].as_f64())
            .sum())
    }

    /// `perf kvm stat` prints on standard error.
    fn perfs_total(&self, bench: &Bench, perf: &Path) -> Result<f64> {
        let output = bench.command(perf, self.perfs).output()?;
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let (_, rest) =
            text.split_once(self.total.0).with_context(|| format!("perf says {text}"))?;
        let mut number = rest.trim_start().split(|c: char| !c.is_ascii_digit() && c != '.');
        Ok(number.next().unwrap_or_default().parse::<f64>()? * self.total.1)
    }
}
