//! Packages from npm that tests run, kept beside the Debian ones.

use std::process::Command;

use anyhow::{Context, Result};

use crate::{debian, process};

pub struct Package {
    /// The name of its folder.
    name: &'static str,
    release: &'static str,
}

/// The Firefox Profiler's own reader, behind a command line.
pub const FIREFOX_PROFILER: Package =
    Package { name: "firefox-profiler", release: "@firefox-devtools/profiler-cli@0.10.0" };

impl Package {
    pub fn fetch(&self) -> Result<()> {
        let root = debian::folder()?.join(self.name);
        if !root.join("node_modules/.bin").exists() {
            eprintln!("Downloading {}", self.release);
            let mut npm = Command::new("npm");
            npm.args(["install", "--ignore-scripts", "--no-audit", "--no-fund", self.release]);
            process::output(npm.arg("--prefix").arg(root))
                .with_context(|| format!("cannot download {}", self.name))?;
        }
        Ok(())
    }
}
