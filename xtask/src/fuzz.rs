//! `cargo xtask fuzz`

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{self, cargo, target_folder, workspace};
use crate::tools::{self, Tool};

const CARGO_FUZZ: &str = "0.13.2";
const TARGETS: [&str; 7] =
    ["perf_data", "stream", "symbol_list", "kernel_image", "bundle", "gdb", "module"];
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
    let cargo_fuzz = install(&folder)?;
    let seeds = folder.join("seeds");
    process::run(Command::new(workspace().join("fuzz/seeds/make.sh")).arg(&seeds))
        .inspect_err(|_| tools::warn_if_recording_is_forbidden())?;

    for name in TARGETS.into_iter().filter(|name| target.as_ref().is_none_or(|it| it == name)) {
        let (corpus, scratch) = (folder.join("corpus").join(name), folder.join("scratch"));
        fs::create_dir_all(&corpus)?;
        fs::create_dir_all(&scratch)?;
        let mut fuzzer = Command::new(&cargo_fuzz);
        // The parsers are safe Rust. Without a sanitizer they run faster, and on the stable compiler.
        fuzzer.args(["run", "--sanitizer=none", "--debug-assertions", "--codegen-units=16"]);
        fuzzer.current_dir(workspace()).arg("--target-dir").arg(folder.join("build"));
        fuzzer.arg(name).arg(corpus).arg(seeds.join(name)).env("TMPDIR", &scratch);
        fuzzer.args(["--", "-max_len=65536", "-timeout=10", "-print_final_stats=1"]);
        let outcome = process::run(fuzzer.arg(format!("-max_total_time={}", 60 * minutes)));
        fs::remove_dir_all(scratch)?;
        outcome.with_context(|| format!("the input that failed is in fuzz/artifacts/{name}"))?;
    }
    Ok(())
}

/// Returns the path of cargo-fuzz.
fn install(folder: &Path) -> Result<PathBuf> {
    tools::install_missing(TOOLS)?;
    let mut install = cargo("install --quiet --locked --debug cargo-fuzz --version");
    process::run(install.arg(CARGO_FUZZ).arg("--root").arg(folder))?;
    Ok(folder.join("bin/cargo-fuzz"))
}
