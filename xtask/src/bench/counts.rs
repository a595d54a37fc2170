//! Reads each function's own samples out of any output, to check that the programs agree.

use std::collections::HashMap;
use std::io::BufRead;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// How many of the peer's busiest functions are compared.
const TOP: usize = 100;

#[derive(Default)]
pub struct Counts {
    total: u64,
    by_function: HashMap<String, u64>,
    /// Samples shown without any frame, as `perf script` shows those whose chain is empty.
    frameless: u64,
}

impl Counts {
    fn add(&mut self, function: &str, samples: u64) {
        self.total += samples;
        if !function.starts_with("0x") && !function.starts_with('[') {
            *self.by_function.entry(function.into()).or_default() += samples;
        }
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn named(&self) -> u64 {
        self.by_function.values().sum()
    }

    pub fn check_against(&self, peer: &Self) -> Result<()> {
        ensure!(self.total == peer.total, "it has {} samples, not {}", peer.total, self.total);
        let mut top: Vec<_> = peer.by_function.iter().collect();
        top.sort_by_key(|&(name, &samples)| (std::cmp::Reverse(samples), name));
        ensure!(top.len() >= TOP, "it names only {} functions", top.len());
        for &(name, samples) in &top[..TOP] {
            let is_right = |count: &u64| (*samples..=samples + peer.frameless).contains(count);
            // Where code has several names, each program may choose another.
            let is_alias = |(other, count): (&String, &u64)| {
                is_right(&count.saturating_sub(*peer.by_function.get(other).unwrap_or(&0)))
            };
            let ours = self.by_function.get(name);
            let agrees = ours.map_or(self.by_function.iter().any(is_alias), is_right);
            ensure!(agrees, "it has {samples} samples in {name}, not {}", ours.unwrap_or(&0));
        }
        Ok(())
    }
}

pub fn of_json(output: &mut dyn BufRead) -> Result<Counts> {
    of_rows(output, |_| true)
}

/// Programs' samples count only for the total.
pub fn of_kernel_in_json(output: &mut dyn BufRead) -> Result<Counts> {
    of_rows(output, |row| row["dso"] == "[kernel.kallsyms]")
}

fn of_rows(output: &mut dyn BufRead, is_wanted: fn(&Value) -> bool) -> Result<Counts> {
    let (report, mut counts) = (serde_json::from_reader::<_, Value>(output)?, Counts::default());
    for row in report["events"][0]["rows"].as_array().context("the report has no rows")? {
        let samples = row["samples"].as_u64().context("a row has no count")?;
        counts.add(row["sym"].as_str().filter(|_| is_wanted(row)).unwrap_or("[unknown]"), samples);
    }
    Ok(counts)
}

/// A row reads `SHARE... SAMPLES COMMAND OBJECT [k] FUNCTION`, with call graphs between the rows.
pub fn of_perf_report(output: &mut dyn BufRead) -> Result<Counts> {
    let mut counts = Counts::default();
    for line in output.lines() {
        let line = line?;
        if let Some((cells, function)) = line.split_once(" [k] ").or(line.split_once(" [.] ")) {
            let samples = cells.split_whitespace().find(|cell| !cell.ends_with('%'));
            counts.add(function.trim(), samples.context("a row has no count")?.parse()?);
        }
    }
    Ok(counts)
}

/// A sample is a heading, and then a line of `\tADDRESS FUNCTION+OFFSET (OBJECT)` for each frame.
pub fn of_script(output: &mut dyn BufRead) -> Result<Counts> {
    let (mut counts, mut is_leaf) = (Counts::default(), false);
    for line in output.lines() {
        let line = line?;
        if is_leaf {
            counts.frameless += u64::from(line.is_empty());
            let frame = line.trim_start().split_once(' ').map(|(_address, frame)| frame);
            let function = frame.and_then(|frame| frame.rsplit_once("+0x"));
            counts.add(function.map_or("[unknown]", |(name, _)| name), 1);
        }
        is_leaf = !line.is_empty() && !line.starts_with('\t');
    }
    Ok(counts)
}

pub fn of_folded(output: &mut dyn BufRead) -> Result<Counts> {
    let mut counts = Counts::default();
    for line in output.lines() {
        let line = line?;
        let (stack, samples) = line.rsplit_once(' ').context("a stack has no count")?;
        counts.add(stack.rsplit_once(';').map_or(stack, |(_, leaf)| leaf), samples.parse()?);
    }
    Ok(counts)
}
