//! For how long a sample stops a KVM guest, by this method and through GDB, in one emulated host.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Bench, Row, table};
use crate::{debian, process};

const VCPUS: [u32; 3] = [1, 8, 32];
const STACK: &str = "kernel_main;work;heavy";
/// A pause that is longer than with one vCPU by no more than this is taken for the same.
const NOISE: f64 = 1.25;

/// Pauses are no run times, so they get a table of their own.
pub fn pause(bench: &Bench) -> Result<Vec<Row>> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/src/bench/kvm_host.sh");
    let mut host = bench.command(Path::new(script), "kvm");
    host.args([&bench.kernray, &debian::CLOUD_KERNEL.fetch()?, &debian::BUSYBOX.fetch()?]);
    process::output(host.args(VCPUS.map(|count| count.to_string())))?;

    println!("| vCPUs | KVM method µs | GDB method µs | Target |\n|---|---|---|---|");
    let alone = median_pause(bench, "kvm", VCPUS[0])?;
    for vcpus in VCPUS {
        let (ours, theirs) =
            (median_pause(bench, "kvm", vcpus)?, median_pause(bench, "gdb", vcpus)?);
        let (shorter, steady) =
            (table::verdict(theirs >= 5.0 * ours), table::verdict(ours <= NOISE * alone));
        println!(
            "| {vcpus} | {ours:.0} | {theirs:.0} | {:.1} times less, of 5: {shorter}; \
             no longer than with one vCPU: {steady} |",
            theirs / ours
        );
    }
    println!();
    Ok(Vec::new())
}

/// In microseconds, from a run that found the right stacks.
fn median_pause(bench: &Bench, method: &str, vcpus: u32) -> Result<f64> {
    let run = format!("kvm/out/{method}-{vcpus}");
    let export = format!("export --format folded --symbols-from kvm/kernel.elf {run}.kray");
    let stacks = process::output(&mut bench.command(&bench.kernray, &export))?;
    ensure!(stacks.contains(STACK), "{run}.kray lacks {STACK}");
    let said = fs::read_to_string(bench.folder.join(format!("{run}.log")))?;
    let pause = said.split_once("median pause ").and_then(|(_, rest)| rest.split(' ').next());
    Ok(pause.with_context(|| format!("kernray told no pause: {said}"))?.parse()?)
}
