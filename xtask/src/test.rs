//! `cargo xtask test`

use std::env;
use std::path::Path;

use anyhow::{Context, Result};

use crate::debian::{self, Download};
use crate::{bare_metal, cross, downloads, firefox_profiler, portable, process, tools, web};

const DOWNLOADS: &[Download] = &[
    debian::CLOUD_KERNEL,
    debian::BUSYBOX,
    debian::NEW_KERNEL,
    debian::ARM64_KERNEL,
    debian::NEW_PERF,
    debian::QEMU_10,
    debian::NEW_QEMU,
    debian::GO,
    debian::DUCKDB,
];
const SLOW_DOWNLOADS: &[Download] = &[
    debian::QEMU_10_OTHERS,
    debian::DEBUG_KERNEL,
    debian::ARMHF_KERNEL,
    debian::OLD_KERNEL,
    debian::RISCV64_KERNEL,
    debian::OTHER_KERNELS,
    debian::EXAMPLE_KERNEL,
    debian::FIRMWARE,
];

/// The slow tier is every test in a module of this name.
const SLOW: &str = "slow::";

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests whose names hold one of these words; slow ones only with --slow
    filters: Vec<String>,
    /// Run the tests that take many minutes, instead of the others
    #[arg(long)]
    slow: bool,
}

pub fn run(Options { filters, slow }: &Options) -> Result<()> {
    tools::install_missing(tools::FOR_TESTS)?;
    web::install()?;
    bare_metal::install()?;
    for download in DOWNLOADS.iter().chain(if *slow { SLOW_DOWNLOADS } else { &[] }) {
        download.fetch()?;
    }
    firefox_profiler::fetch()?;
    if *slow {
        if !Path::new("/usr/share/ovmf").exists() {
            tools::install(&["ovmf"])?;
        }
        if !Path::new("/usr/riscv64-linux-gnu/include/stdio.h").exists() {
            tools::install(&["libc6-dev-riscv64-cross"])?;
        }
        portable::run()?;
        for board in [cross::Board::Armhf, cross::Board::Arm64] {
            cross::run(&cross::Options { board, debug: true })?;
        }
    }
    let mut cargo = process::cargo("test --workspace --no-fail-fast -- --include-ignored");
    cargo.env(downloads::VARIABLE, downloads::folder()?);
    let perf = tools::find("perf").context("perf is installed but does not run")?;
    if let Some(folder) = perf.parent().filter(|folder| folder.is_absolute()) {
        let usual = env::var_os("PATH").unwrap_or_default();
        let path = std::iter::once(folder.into()).chain(env::split_paths(&usual));
        cargo.env("PATH", env::join_paths(path)?);
    }
    if !slow {
        cargo.args(["--skip", SLOW]);
    } else if filters.is_empty() {
        cargo.arg(SLOW);
    }
    process::run(cargo.args(filters)).inspect_err(|_| tools::warn_if_recording_is_forbidden())
}
