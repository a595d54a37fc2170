//! Paths on the command line.

use std::env;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::{PathBufValueParser, TypedValueParser};
use kernray_files::is_same_file;

use crate::exit::usage;

pub const ANOTHER_OUTPUT: &str = "name another file with -o";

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
    path.metadata()
        .is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory))
}

pub fn require(path: &Path, advice: &str) -> Result<()> {
    if is_missing(path) {
        return Err(usage(format!("{}: no such file or folder; {advice}", path.display())));
    }
    Ok(())
}

/// Fails if writing `output` would destroy `input`.
pub fn require_other(output: &Path, input: &Path, advice: &str) -> Result<()> {
    if output != Path::new("-") && is_same_file(output, input) {
        return Err(usage(format!("{} is the input itself; {advice}", output.display())));
    }
    Ok(())
}
