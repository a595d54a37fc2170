//! `cargo xtask fuzz`
//!
//! cargo-fuzz would need the targets to be programs, which `cargo install --git` then trips over.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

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
    -Cdebug-assertions -Ccodegen-units=16";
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
    /// The parser to fuzz [default: one after another]
    #[arg(value_parser = TARGETS)]
    target: Option<String>,
    /// How long to fuzz each
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..100_000))]
    minutes: u32,
}

pub fn run(Options { target, minutes }: &Options) -> Result<()> {
    let folder = target_folder()?.join("fuzz");
    tools::install_missing(TOOLS)?;
    let seeds = folder.join("seeds");
    process::run(Command::new(workspace().join("fuzz/seeds/make.sh")).arg(&seeds))
        .inspect_err(|_| tools::warn_if_recording_is_forbidden())?;

    for name in TARGETS.into_iter().filter(|name| target.as_ref().is_none_or(|it| it == name)) {
        let [corpus, scratch] = ["corpus", "scratch"].map(|kind| folder.join(kind).join(name));
        let artifacts = format!("fuzz/artifacts/{name}");
        for needed in [&corpus, &scratch, &workspace().join(&artifacts)] {
            fs::create_dir_all(needed)?;
        }
        let mut fuzzer = Command::new(build(name, &folder.join("build"))?);
        fuzzer.arg(corpus).arg(seeds.join(name)).env("TMPDIR", &scratch).current_dir(workspace());
        fuzzer.args(["-max_len=65536", "-timeout=10", "-print_final_stats=1"]);
        fuzzer.arg(format!("-artifact_prefix={artifacts}/"));
        let outcome = process::run(fuzzer.arg(format!("-max_total_time={}", 60 * minutes)));
        fs::remove_dir_all(scratch)?;
        outcome.with_context(|| format!("the input that failed is in {artifacts}"))?;
    }
    Ok(())
}

/// Returns the fuzzer's path.
fn build(name: &str, folder: &Path) -> Result<PathBuf> {
    // Naming the target keeps the flags from build scripts.
    let host = rustc("--print=host-tuple")?;
    let mut cargo = cargo("build --release --manifest-path fuzz/Cargo.toml");
    cargo.args(["--example", name, "--target", &host, "--target-dir"]).arg(folder);
    process::run(cargo.env("RUSTFLAGS", RUSTFLAGS))?;
    Ok(folder.join(host).join("release/examples").join(name))
}
