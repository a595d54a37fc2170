//! How time and memory grow with ten times the input. The peer is kernray itself.

mod made_up;
mod shapes;

use std::fs;

use anyhow::{Result, ensure};

use self::shapes::{SHAPES, Shape};
use super::{
    Bench, Row, call_graph, counts, firefox, flame_graph, flat, measure, recording, script, table,
};
use crate::process;

const FACTOR: u32 = 10;

/// Each with what its memory may grow by, on ten times the samples of the same code.
const JOBS: [(&str, &str, Option<f64>); 7] = [
    ("flat", flat::REPORT, Some(1.5)),
    ("call-graph", call_graph::REPORT, None),
    ("flame-graph", flame_graph::EXPORT, None),
    ("script", script::SCRIPT, Some(3.0)),
    ("html", "export --format html --no-inline", Some(3.0)),
    ("firefox", firefox::EXPORT, Some(3.0)),
    ("parquet", "export --format parquet --no-inline", Some(3.0)),
];

/// On real recordings of the same work.
pub fn samples(bench: &Bench) -> Result<Vec<Row>> {
    recording::make(bench)?;
    let larger = recording::make_larger(bench, FACTOR)?;
    let inputs = [recording::FILE, &larger].map(|file| format!("-i {file}"));
    let (small, large) = (count(bench, &inputs[0])?.total(), count(bench, &inputs[1])?.total());
    let lines =
        grow(bench, &format!("{small} samples"), &inputs, large as f64 / small as f64, true)?;
    print(lines);
    Ok(Vec::new())
}

/// On made-up recordings.
pub fn shapes(bench: &Bench) -> Result<Vec<Row>> {
    let mut lines = Vec::new();
    for shape in &SHAPES {
        let inputs = [write(bench, shape, "small", 1)?, write(bench, shape, "large", FACTOR)?];
        let what = format!("{} {}", shape.count, shape.what);
        lines.extend(grow(bench, &what, &inputs, FACTOR.into(), false)?);
    }
    print(lines);
    Ok(Vec::new())
}

/// Returns the arguments that read it.
fn write(bench: &Bench, shape: &Shape, size: &str, factor: u32) -> Result<String> {
    let (scene, name) = (shape.scene(shape.count * factor), format!("made-up-{size}"));
    fs::write(bench.folder.join(format!("{name}.data")), &scene.file.bytes)?;
    fs::write(bench.folder.join(format!("{name}.kallsyms")), &scene.kallsyms)?;
    let mut input =
        format!("-i {name}.data --kallsyms {name}.kallsyms --guestkallsyms {name}.kallsyms");
    for (number, list) in scene.guests_lists.iter().enumerate() {
        fs::write(bench.folder.join(format!("{name}-{number}.kallsyms")), list)?;
        input += &format!(" --symbols-from guest={name}-{number}.kallsyms");
    }
    let counts = count(bench, &input)?;
    let (found, made) =
        ([counts.total(), counts.named()], [scene.file.samples, scene.file.in_kernels]);
    ensure!(
        found == made,
        "{}: the samples and those named are {found:?}, not {made:?}",
        shape.what
    );
    Ok(input)
}

fn count(bench: &Bench, input: &str) -> Result<counts::Counts> {
    let report = format!("{} --format json {input}", flat::REPORT);
    counts::of_json(&mut process::output(&mut bench.command(&bench.kernray, &report))?.as_bytes())
}

fn grow(
    bench: &Bench,
    what: &str,
    inputs: &[String; 2],
    factor: f64,
    has_same_code: bool,
) -> Result<Vec<[String; 7]>> {
    let line = |&(name, job, most): &(&str, &str, Option<f64>)| {
        let command = |input: &String| bench.command(&bench.kernray, &format!("{job} {input}"));
        let [small, large] =
            measure::medians(inputs.each_ref().map(command).each_mut(), bench.runs)?;
        let (time, memory) = (large.seconds / small.seconds, large.megabytes / small.megabytes);
        let mut verdict = format!("linear: {}", table::verdict(time <= factor));
        if has_same_code && let Some(most) = most {
            verdict += &format!("; memory {most}x: {}", table::verdict(memory <= most));
        }
        Ok([
            format!("{what}, times {factor:.1}"),
            name.into(),
            format!("{:.3} to {:.3}", small.seconds, large.seconds),
            format!("{time:.1}x"),
            format!("{:.0} to {:.0}", small.megabytes, large.megabytes),
            format!("{memory:.1}x"),
            verdict,
        ])
    };
    JOBS.iter().map(line).collect()
}

fn print(lines: Vec<[String; 7]>) {
    table::print(["Input", "Job", "Seconds", "Growth", "MB", "Growth", "Aim"], lines);
}
