//! `cargo xtask cross`: kernray as one static program for a small board.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;

use crate::process::{self, output};
use crate::tools;

#[derive(Clone, Copy, ValueEnum)]
pub enum Board {
    Armhf,
    Arm64,
}

#[derive(clap::Args)]
pub struct Options {
    pub board: Board,
    /// Build without optimisation, as the tests do
    #[arg(long)]
    pub debug: bool,
}

pub fn run(&Options { board, debug }: &Options) -> Result<()> {
    // Debian has the C library of each as a package that the compiler only recommends.
    let (target, system, debian) = match board {
        Board::Armhf => ("armv7-unknown-linux-gnueabihf", "arm-linux-gnueabihf", "armhf"),
        Board::Arm64 => ("aarch64-unknown-linux-gnu", "aarch64-linux-gnu", "arm64"),
    };
    let compiler = format!("{system}-gcc");
    if !process::works(&compiler) || !process::works("ld.lld") {
        tools::install(&["lld", &format!("gcc-{system}"), &format!("libc6-dev-{debian}-cross")])?;
    }
    add_target(target)?;
    let folder = process::target_folder()?.join("cross");
    let mut cargo =
        process::cargo(&format!("rustc --package kernray --bin kernray --target {target}"));
    cargo.arg("--target-dir").arg(&folder).args((!debug).then_some("--release"));
    let setting = |name| format!("CARGO_TARGET_{}_{name}", target.to_uppercase().replace('-', "_"));
    cargo.env(setting("LINKER"), compiler);
    cargo.env(setting("RUSTFLAGS"), "-C target-feature=+crt-static").env_remove("RUSTFLAGS");
    if let Board::Armhf = board {
        // Over 16 MB of code, GNU ld 2.40 loses the Thumb bit of the C library's indirect functions.
        cargo.args(["--", "-Clink-arg=-fuse-ld=lld", "-Clink-arg=-B/usr/bin"]);
    }
    process::run(&mut cargo)?;
    let profile = if debug { "debug" } else { "release" };
    println!("{}", folder.join(target).join(profile).join("kernray").display());
    Ok(())
}

pub fn add_target(target: &str) -> Result<()> {
    let libraries = process::rustc(&format!("--print=target-libdir --target {target}"));
    if !libraries.is_ok_and(|folder| Path::new(&folder).exists()) {
        output(Command::new("rustup").args(["target", "add", target]))?;
    }
    Ok(())
}
