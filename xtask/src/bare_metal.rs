//! Rust's `core` for the targets of the kernels in `guests/probe`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::downloads;
use crate::process::{cargo, output, run, rustc};

const TARGETS: [&str; 4] = [
    "x86_64-unknown-none",
    "aarch64-unknown-none-softfloat",
    "riscv64gc-unknown-none-elf",
    "thumbv7m-none-eabi",
];
const SOURCE: &str = "lib/rustlib/src/rust/library";

/// Adds the targets with rustup. Where that fails it builds them from source, into a folder of the
/// downloads that is named for the compiler, and that the kernels' Makefile looks for.
pub fn install() -> Result<()> {
    let version = rustc("--version")?;
    let version = version.split(' ').nth(1).context("rustc names no version")?;
    let own = PathBuf::from(rustc("--print=sysroot")?);
    let name = format!("rust-{version}");
    let has_all = |root: &Path| TARGETS.iter().all(|target| libraries(root, target).exists());
    if has_all(&own) || has_all(&downloads::folder()?.join(&name)) {
        return Ok(());
    }
    eprintln!("Adding Rust's bare-metal targets");
    if output(Command::new("rustup").args(["target", "add"]).args(TARGETS)).is_ok() && has_all(&own)
    {
        return Ok(());
    }
    eprintln!("rustup cannot add them, so building them from source");
    downloads::once(&name, |work| build(&source(&own, version, work)?, work))
        .with_context(|| format!("install these Rust targets by hand: {}", TARGETS.join(" ")))?;
    Ok(())
}

fn source(own: &Path, version: &str, work: &Path) -> Result<PathBuf> {
    if own.join(SOURCE).exists() {
        return Ok(own.join(SOURCE));
    }
    let prefix = work.join("source");
    let mut micromamba = Command::new("micromamba");
    micromamba.args(["create", "--yes", "--no-deps", "--channel", "conda-forge", "--prefix"]);
    output(micromamba.arg(&prefix).arg(format!("rust-src={version}")))?;
    Ok(prefix.join(SOURCE))
}

/// Only this needs the compiler's unstable features: the probe is then built without them.
fn build(source: &Path, work: &Path) -> Result<PathBuf> {
    fs::create_dir_all(work.join("src"))?;
    fs::write(
        work.join("Cargo.toml"),
        "[package]\nname = 'empty'\nedition = '2024'\n[workspace]\n",
    )?;
    fs::write(work.join("src/lib.rs"), "#![no_std]\n")?;
    let mut cargo = cargo("build --quiet --release --target-dir out -Zbuild-std=core");
    cargo.arg("-Zbuild-std-features=compiler-builtins-mem").current_dir(work);
    cargo.args(TARGETS.map(|target| format!("--target={target}")));
    run(cargo.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", source))?;

    let tree = work.join("tree");
    for target in TARGETS {
        fs::create_dir_all(libraries(&tree, target))?;
        for file in work.join("out").join(target).join("release/deps").read_dir()?.flatten() {
            if file.path().extension().is_some_and(|extension| extension == "rlib") {
                fs::rename(file.path(), libraries(&tree, target).join(file.file_name()))?;
            }
        }
    }
    Ok(tree)
}

fn libraries(root: &Path, target: &str) -> PathBuf {
    root.join("lib/rustlib").join(target).join("lib")
}
