//! A real recording of over a million samples with their stacks, made once and kept.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::Bench;
use crate::{process, tools};

pub const FILE: &str = "large.data";

const LEAST_SAMPLES: i64 = 1_000_000;
const RATE: i64 = 25_000;

pub fn make(bench: &Bench) -> Result<()> {
    record(bench, FILE, LEAST_SAMPLES)
}

/// So many times as much of the same work. Returns the file's name.
pub fn make_larger(bench: &Bench, factor: u32) -> Result<String> {
    let file = format!("large-times-{factor}.data");
    record(bench, &file, LEAST_SAMPLES * i64::from(factor)).map(|()| file)
}

fn record(bench: &Bench, file: &str, least_samples: i64) -> Result<()> {
    if bench.folder.join(file).exists() {
        return Ok(());
    }
    tools::warn_if_recording_is_forbidden();
    let perf = &bench.perfs[0];
    let rate = process::kernel_setting("perf_event_max_sample_rate").unwrap_or(RATE).clamp(1, RATE);
    // Without privileges the buffers are small and only user mode, half of the work, is sampled.
    let (buffer, margin_percent) = if process::is_root() { ("32M", 130) } else { ("512K", 300) };
    let seconds = least_samples * margin_percent / 100 / rate;
    eprintln!("Recording {seconds} seconds of processor time at {rate} Hz");
    fs::write(bench.folder.join("workload.sh"), include_str!("workload.sh"))?;
    let record = format!("record -g -e cpu-clock -F {rate} -m {buffer} -o new.data");
    process::run(bench.command(perf, &format!("{record} bash workload.sh {seconds}")).arg(perf))?;

    let stats = process::output(&mut bench.command(perf, "report --stats -i new.data"))?;
    let (_, rest) = stats.split_once("SAMPLE events:").context("perf recorded no samples")?;
    let samples: i64 = rest.split_whitespace().next().unwrap_or_default().parse()?;
    ensure!(samples > least_samples, "perf kept only {samples} samples; try on an idle machine");
    Ok(fs::rename(bench.folder.join("new.data"), bench.folder.join(file))?)
}
