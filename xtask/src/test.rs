//! `cargo xtask test`

use std::env;

use anyhow::{Context, Result};

use crate::{process, tools};

pub fn run(filters: &[String]) -> Result<()> {
    tools::install_missing()?;
    let mut cargo = process::cargo("test --workspace --no-fail-fast -- --include-ignored");
    let perf = tools::find("perf").context("perf is installed but does not run")?;
    if let Some(folder) = perf.parent().filter(|folder| folder.is_absolute()) {
        let usual = env::var_os("PATH").unwrap_or_default();
        let path = std::iter::once(folder.into()).chain(env::split_paths(&usual));
        cargo.env("PATH", env::join_paths(path)?);
    }
    process::run(cargo.args(filters)).inspect_err(|_| tools::warn_if_recording_is_forbidden())
}
