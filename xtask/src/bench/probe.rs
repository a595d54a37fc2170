//! What the probe costs a kernel. These are counts, with no peer, so they get a table of their own.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Bench, Row, table};
use crate::{bare_metal, downloads, process};

/// With `shift=0`, the guest's time-stamp counter counts its instructions.
const OPTIONS: &str = "-accel tcg -icount shift=0 -nic none -display none -serial stdio -no-reboot";

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    bare_metal::install()?;
    let out = bench.folder.join("guests/probe");
    let kernels = ["costs.elf", "smallest.elf", "smallest-off.elf"].map(|name| out.join(name));
    let mut make = Command::new("make");
    make.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../guests/probe"));
    make.env(downloads::VARIABLE, downloads::folder()?);
    process::output(make.arg(format!("OUT={}", out.display())).args(&kernels))?;

    let [costs, with_probe, without] = kernels;
    let mut qemu = bench.command(Path::new("qemu-system-x86_64"), OPTIONS);
    let printed = process::output(qemu.arg("-kernel").arg(costs))?;
    let figure = |name: &str| {
        let figure = printed.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
        figure.with_context(|| format!("the guest printed {printed:?}"))
    };
    let figures = [
        ("Instructions for a sample of 16 frames, x86-64", figure("sample")?, 300),
        ("Instructions for a timed region, x86-64", figure("region")?, 60),
        (
            "Bytes of code to sample and drain, Cortex-M3",
            flash(&with_probe)? - flash(&without)?,
            4096,
        ),
        ("Bytes on the wire for a sample of 8 frames", figure("bytes")?, 48),
    ];
    let line = |(what, count, most): (&str, u64, u64)| {
        [what.into(), count.to_string(), format!("{most}: {}", table::verdict(count <= most))]
    };
    table::print(["The probe", "Count", "At most"], figures.map(line));
    Ok(Vec::new())
}

/// The bytes of code and constants.
fn flash(elf: &Path) -> Result<u64> {
    let sizes = process::output(Command::new("llvm-size").arg(elf))?;
    let text = sizes.lines().nth(1).and_then(|line| line.split_whitespace().next());
    Ok(text.context("llvm-size printed no size")?.parse()?)
}
