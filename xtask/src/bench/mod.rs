//! `cargo xtask bench`. Each benchmark is a file here and a line in `BENCHMARKS`.

mod call_graph;
mod counts;
mod exact;
mod firefox;
mod flame_graph;
mod flat;
mod intervals;
mod kvm;
mod measure;
mod plugin;
mod probe;
mod race;
mod record;
mod recording;
mod scaling;
mod script;
mod stream;
mod symbolize;
pub mod table;
mod tracepoints;
mod vm;
mod vm_linux;
mod web_report;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;

use self::table::{Aim, Row};
use crate::{debian, process, tools};

type Benchmark = fn(&Bench) -> Result<Vec<Row>>;

const BENCHMARKS: &[(&str, Benchmark)] = &[
    ("probe", probe::run),
    ("flat", flat::run),
    ("stream", stream::frames),
    ("lines", stream::lines),
    ("call-graph", call_graph::run),
    ("flame-graph", flame_graph::run),
    ("script", script::run),
    ("script-tracepoints", tracepoints::run),
    ("firefox", firefox::run),
    ("exits", intervals::exits),
    ("waits", intervals::waits),
    ("scaling", scaling::samples),
    ("shapes", scaling::shapes),
    ("symbolize", symbolize::many),
    ("symbolize-one", symbolize::one),
    ("symbolize-module", symbolize::module),
    ("vm-pause", vm::pause),
    ("vm-linux", vm_linux::run),
    ("vm-slowdown", vm::slowdown),
    ("kvm-pause", kvm::pause),
    ("plugin", plugin::run),
    ("exact", exact::run),
    ("web-report", web_report::run),
    ("record", record::cost),
    ("record-start-stop", record::start_and_stop),
];

#[derive(clap::Args)]
pub struct Options {
    /// Run only these benchmarks
    #[arg(value_name = "NAME", value_parser = PossibleValuesParser::new(BENCHMARKS.iter().map(|&(name, _)| name)))]
    names: Vec<String>,
    /// Another perf to measure beside the installed one, instead of Debian's newest; may be repeated
    #[arg(long, value_name = "PATH")]
    perf: Vec<PathBuf>,
    /// How many runs each median is taken from
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
}

/// What every benchmark has to work with.
pub struct Bench {
    kernray: PathBuf,
    /// The installed one comes first.
    perfs: Vec<PathBuf>,
    /// Keeps the inputs from one run to the next.
    folder: PathBuf,
    runs: u16,
}

impl Bench {
    /// The folder is also the home, so that the build-id cache stays with the recording.
    fn command(&self, program: &Path, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(&self.folder).stdin(Stdio::null());
        command.env("HOME", &self.folder).env("DEBUGINFOD_URLS", "");
        command
    }

    /// A peer's name and version.
    fn version(&self, program: &Path) -> Result<String> {
        let printed = process::output(&mut self.command(program, "--version"))?;
        Ok(printed.trim().replace(" version", ""))
    }
}

pub fn run(options: &Options) -> Result<()> {
    let installed =
        tools::find("perf").context("perf is missing; `cargo xtask test` installs it")?;
    let mut others: Vec<_> = options.perf.iter().map(std::path::absolute).collect();
    if others.is_empty() {
        others.push(Ok(debian::NEW_PERF.fetch()?.join("run/perf")));
    }
    let target = process::target_folder()?;
    let bench = Bench {
        kernray: target.join("release/kernray"),
        perfs: std::iter::once(Ok(installed)).chain(others).collect::<Result<_, _>>()?,
        folder: target.join("bench"),
        runs: options.runs,
    };
    std::fs::create_dir_all(&bench.folder)?;
    process::run(&mut process::cargo("build --release --package kernray"))?;

    let mut results = Vec::new();
    for &(name, benchmark) in BENCHMARKS {
        if options.names.is_empty() || options.names.iter().any(|wanted| wanted == name) {
            eprintln!("Measuring {name}");
            results.push((name, benchmark(&bench).with_context(|| format!("{name} failed"))?));
        }
    }
    if results.iter().any(|(_, rows)| !rows.is_empty()) {
        table::print_races(&results, options.runs);
    }
    Ok(())
}
