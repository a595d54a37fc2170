//! The Node packages that check and test the web report. Building it needs none of them.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::process;

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/kernray-views/web");

/// Installs them, unless that was done since the lock file last changed.
pub fn install() -> Result<()> {
    let modified = |name| fs::metadata(Path::new(FOLDER).join(name)).and_then(|it| it.modified());
    if modified("node_modules/.package-lock.json").ok() < Some(modified("package-lock.json")?) {
        process::run(Command::new("npm").arg("ci").current_dir(FOLDER))?;
    }
    Ok(())
}
