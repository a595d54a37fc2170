//! From a recording to an SVG flame graph, beside `perf script` piped into inferno.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Aim, Bench, Row, race, recording};
use crate::process;

pub const EXPORT: &str = "export --format svg --no-inline";
const INFERNO: &str = "inferno@0.12.8";
const PIPELINE: &str = "\"$0\" script --no-inline -i \"$1\" | \
    inferno/bin/inferno-collapse-perf | inferno/bin/inferno-flamegraph > theirs.svg";

/// In percentage points. inferno leaves out the samples that perf shows without frames.
const TOLERANCE: f64 = 0.5;

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    recording::make(bench)?;
    let root = bench.folder.join("inferno");
    if !root.join("bin/inferno-flamegraph").exists() {
        process::run(process::cargo(&format!("install --locked {INFERNO} --root")).arg(root))?;
    }
    let ours =
        || bench.command(&bench.kernray, &format!("{EXPORT} -o ours.svg {}", recording::FILE));
    process::output(&mut ours())?;
    let mut peers = Vec::new();
    for perf in &bench.perfs {
        let peer = format!("{} into inferno", bench.version(perf)?);
        let pipeline = || {
            let mut bash = bench.command(Path::new("bash"), "-o pipefail -c");
            bash.arg(PIPELINE).arg(perf).arg(recording::FILE);
            bash
        };
        process::output(&mut pipeline())?;
        check(&bench.folder).with_context(|| format!("{peer} disagrees"))?;
        peers.push((peer, pipeline()));
    }
    race::against(bench, ours(), peers, Aim::Faster { times: 25.0, leaner: 2.0 })
}

/// Each of inferno's wide boxes must be in our picture too, and as wide.
fn check(folder: &Path) -> Result<()> {
    let (ours, theirs) = (
        fs::read_to_string(folder.join("ours.svg"))?,
        fs::read_to_string(folder.join("theirs.svg"))?,
    );
    let (ours, theirs) = (boxes(&ours, "\n"), boxes(&theirs, " ("));
    // Names in brackets stand for what has none, which the two spell differently.
    let wide: Vec<_> = theirs.iter().filter(|it| it.1 > 5.0 && !it.0.starts_with('[')).collect();
    ensure!(wide.len() > 3, "it has only {} wide boxes", wide.len());
    for &(name, share) in wide {
        let is_as_wide = |it: &&(&str, f64)| (it.1 - share).abs() < TOLERANCE;
        // Where code has several names, each program may choose another.
        let is_same = |it: &(&str, f64)| it.0 == name || theirs.iter().all(|their| their.0 != it.0);
        ensure!(ours.iter().filter(is_as_wide).any(is_same), "it has {share}% in {name}");
    }
    Ok(())
}

/// Names and percentages, from titles that begin with the one and end with the other.
fn boxes<'a>(svg: &'a str, after_name: &str) -> Vec<(&'a str, f64)> {
    let read = |text: &'a str| {
        let title = text.split_once("</title>")?.0;
        let share = title.rsplit_once(' ')?.1.trim_end_matches(['%', ')']).parse().ok()?;
        Some((title.split_once(after_name)?.0, share))
    };
    svg.split("<title>").filter_map(read).collect()
}
