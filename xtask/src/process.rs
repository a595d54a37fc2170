//! Running other programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn workspace() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

pub fn cargo(arguments: &str) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(arguments.split_whitespace()).current_dir(workspace());
    cargo
}

/// The compiler's answer to a question such as `--print=host-tuple`.
pub fn rustc(arguments: &str) -> Result<String> {
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    Ok(output(rustc.args(arguments.split_whitespace()))?.trim().into())
}

pub fn metadata(options: &str) -> Result<serde_json::Value> {
    let text = output(&mut cargo(&format!("metadata --format-version 1 {options}")))?;
    Ok(serde_json::from_str(&text)?)
}

pub fn target_folder() -> Result<PathBuf> {
    let metadata = metadata("--no-deps")?;
    Ok(metadata["target_directory"].as_str().context("cargo names no target folder")?.into())
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed with {status}");
    Ok(())
}

pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed with {}: {errors}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Whether a program is there and can say its version.
pub fn works(program: impl AsRef<Path>) -> bool {
    ["--version", "-V", "version"].into_iter().any(|option| {
        let mut command = Command::new(program.as_ref());
        let status = command.arg(option).stdout(Stdio::null()).stderr(Stdio::null()).status();
        status.is_ok_and(|status| status.success())
    })
}

pub fn is_root() -> bool {
    // SAFETY: geteuid takes nothing and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

/// A number under `/proc/sys/kernel`.
pub fn kernel_setting(name: &str) -> Option<i64> {
    std::fs::read_to_string(Path::new("/proc/sys/kernel").join(name)).ok()?.trim().parse().ok()
}
