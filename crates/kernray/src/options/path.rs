//! Paths on the command line.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::{PathBufValueParser, TypedValueParser};

use crate::exit::usage;

pub fn parser() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(|path| expand_home(&path))
}

/// A shell leaves the `~` in `--option=~/file` alone.
pub fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

/// A path that cannot be examined is let through, for whoever opens it to report.
pub fn is_missing(path: &Path) -> bool {
    path.metadata().is_err_and(|error| {
        matches!(error.kind(), std::io::ErrorKind::NotFound | std::io::ErrorKind::NotADirectory)
    })
}

pub fn require(path: &Path, advice: &str) -> Result<()> {
    if is_missing(path) {
        return Err(usage(format!("{}: no such file or folder; {advice}", path.display())));
    }
    Ok(())
}
