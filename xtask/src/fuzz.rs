//! `cargo xtask fuzz`
//!
//! cargo-fuzz would need the targets to be programs, which `cargo install --git` then trips over.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::bench::table;
use crate::process::{self, cargo, rustc, target_folder, workspace};
use crate::tools::{self, Tool};

/// The coverage that libFuzzer steers by. The parsers are safe Rust, so there is no sanitizer: they
/// run faster, and on the stable compiler.
const RUSTFLAGS: &str = "-Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares \
    --cfg fuzzing \
    -Cllvm-args=-simplifycfg-branch-fold-threshold=0 \
    -Cllvm-args=-sanitizer-coverage-stack-depth \
    -Ccodegen-units=16";
const TARGETS: [&str; 10] = [
    "perf_data",
    "stream",
    "symbol_list",
    "kernel_image",
    "bundle",
    "gdb",
    "linux",
    "module",
    "tasks",
    "tracepoint",
];
/// A seed that fails would fail at every start.
const MOST_FAILURES: usize = 10;
/// libFuzzer is C++. The seeds are compiled, recorded, and compressed in every way that a kernel is.
const TOOLS: &[Tool] = &[
    ("c++", &["g++"]),
    ("clang", &["clang"]),
    ("ld.lld", &["lld"]),
    ("llvm-objcopy", &["llvm"]),
    ("make", &["make"]),
    ("perf", &["linux-perf", "linux-tools-generic"]),
    ("bzip2", &["bzip2"]),
    ("lz4", &["lz4"]),
    ("lzop", &["lzop"]),
    ("xz", &["xz-utils"]),
    ("zstd", &["zstd"]),
];

#[derive(clap::Args)]
pub struct Options {
    /// The parser to fuzz [default: all, as many at once as there are CPUs]
    #[arg(value_parser = TARGETS)]
    target: Option<String>,
    /// How long to fuzz each
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..100_000))]
    minutes: u32,
}

/// What came of fuzzing one target.
struct Outcome {
    seconds: u64,
    executions: u64,
    edges: u64,
    /// The files that hold the inputs that failed.
    findings: BTreeSet<String>,
}

pub fn run(Options { target, minutes }: &Options) -> Result<()> {
    let folder = &target_folder()?.join("fuzz");
    tools::install_missing(TOOLS)?;
    process::run(Command::new(workspace().join("fuzz/seeds/make.sh")).arg(folder.join("seeds")))
        .inspect_err(|_| tools::warn_if_recording_is_forbidden())?;
    let programs = &build(&folder.join("build"))?;

    let names = TARGETS.into_iter().filter(|name| target.as_ref().is_none_or(|it| it == name));
    let (waiting, done) = (Mutex::new(names), Mutex::new(BTreeMap::new()));
    let next = || waiting.lock().ok()?.next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(name) = next() {
                    let outcome = fuzz(name, programs, folder, 60 * u64::from(*minutes));
                    done.lock().unwrap_or_else(PoisonError::into_inner).insert(name, outcome);
                }
            });
        }
    });
    summarise(done.into_inner()?)
}

/// Returns the folder of the fuzzers.
fn build(folder: &Path) -> Result<PathBuf> {
    // Naming the target keeps the flags from build scripts.
    let host = rustc("--print=host-tuple")?;
    let mut cargo = cargo("build --release --manifest-path fuzz/Cargo.toml --examples");
    cargo.args(["--target", &host, "--target-dir"]).arg(folder);
    process::run(cargo.env("RUSTFLAGS", RUSTFLAGS))?;
    Ok(folder.join(host).join("release/examples"))
}

/// libFuzzer ends at its first finding, so it is started again for the time that is left.
fn fuzz(name: &str, programs: &Path, folder: &Path, seconds: u64) -> Result<Outcome> {
    let [seeds, corpus, scratch] =
        ["seeds", "corpus", "scratch"].map(|it| folder.join(it).join(name));
    let (artifacts, log) = (format!("fuzz/artifacts/{name}"), folder.join(format!("{name}.log")));
    for needed in [&corpus, &scratch, &workspace().join(&artifacts)] {
        fs::create_dir_all(needed)?;
    }
    eprintln!("fuzzing {name}; its log is {}", log.display());
    let (file, start) = (File::create(&log)?, Instant::now());
    let mut failures = 0;
    while let left @ 1.. = seconds.saturating_sub(start.elapsed().as_secs())
        && failures < MOST_FAILURES
    {
        let mut fuzzer = Command::new(programs.join(name));
        fuzzer.args([&corpus, &seeds]).env("TMPDIR", &scratch).current_dir(workspace());
        fuzzer.args(["-max_len=131072", "-timeout=10", "-print_final_stats=1"]);
        fuzzer.args([format!("-artifact_prefix={artifacts}/"), format!("-max_total_time={left}")]);
        failures += usize::from(!fuzzer.stderr(file.try_clone()?).status()?.success());
    }
    let seconds = start.elapsed().as_secs();
    fs::remove_dir_all(scratch)?;
    let outcome = Outcome::parse(&String::from_utf8_lossy(&fs::read(&log)?));
    ensure!(failures == 0 || !outcome.findings.is_empty(), "it failed; see {}", log.display());
    Ok(Outcome { seconds, ..outcome })
}

impl Outcome {
    /// From the log of one or more runs.
    fn parse(log: &str) -> Self {
        let after = |label| log.split(label).skip(1).filter_map(|it| it.split_whitespace().next());
        let numbers = |label| after(label).filter_map(|word| word.parse::<u64>().ok());
        Self {
            seconds: 0,
            executions: numbers("stat::number_of_executed_units:").sum(),
            edges: numbers(" cov:").max().unwrap_or(0),
            findings: after("Test unit written to").map(String::from).collect(),
        }
    }
}

fn summarise(outcomes: BTreeMap<&str, Result<Outcome>>) -> Result<()> {
    let (mut rows, mut failures) = (Vec::new(), Vec::new());
    for (name, outcome) in outcomes {
        match outcome {
            Ok(Outcome { seconds, executions, edges, findings }) => {
                let figures = [seconds, executions, edges, findings.len() as u64];
                let [a, b, c, d] = figures.map(|figure| figure.to_string());
                rows.push([name.into(), a, b, c, d]);
                failures.extend(findings);
            }
            Err(error) => failures.push(format!("{name}: {error:#}")),
        }
    }
    table::print(["Target", "Seconds", "Executions", "Edges covered", "Findings"], rows);
    ensure!(failures.is_empty(), "these failed:\n{}", failures.join("\n"));
    Ok(())
}
