//! `cargo xtask portable`: the program's Rust code must compile for macOS and Windows.
//!
//! Nothing is linked, so the C libraries are left out, and no cross compiler is needed.

use anyhow::Result;

use crate::{cross, process};

const TARGETS: [&str; 2] = ["aarch64-apple-darwin", "x86_64-pc-windows-gnu"];

pub fn run() -> Result<()> {
    let mut cargo = process::cargo("clippy --package kernray --locked");
    cargo.arg("--target-dir").arg(process::target_folder()?.join("portable"));
    for target in TARGETS {
        cross::add_target(target)?;
        cargo.args(["--target", target]);
    }
    cargo.env("TARGET_CC", "true").env("TARGET_AR", "true");
    process::run(cargo.args(["--", "-D", "warnings"]))
}
