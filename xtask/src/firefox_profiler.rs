//! The Firefox Profiler's own reader, behind a command line, from npm.

use std::process::Command;

use anyhow::{Context, Result};

use crate::{downloads, process};

const RELEASE: &str = "@firefox-devtools/profiler-cli@0.10.0";

pub fn fetch() -> Result<()> {
    let fetched = downloads::once("firefox-profiler", |work| {
        eprintln!("Downloading {RELEASE}");
        let mut npm = Command::new("npm");
        npm.args(["install", "--ignore-scripts", "--no-audit", "--no-fund", RELEASE]);
        process::output(npm.arg("--prefix").arg(work))?;
        Ok(work.into())
    });
    fetched.map(drop).with_context(|| format!("cannot download {RELEASE}"))
}
