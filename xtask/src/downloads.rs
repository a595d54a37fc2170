//! Where everything that tests and benchmarks download is kept.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;

use crate::process::target_folder;

/// Tests and the kernels' Makefile read it too, and have the same default.
pub const VARIABLE: &str = "KERNRAY_DOWNLOADS";

pub fn folder() -> Result<PathBuf> {
    match env::var_os(VARIABLE) {
        Some(folder) => Ok(std::path::absolute(folder)?),
        None => Ok(target_folder()?.join("downloads")),
    }
}

/// The folder of this name, which appears only when it is whole. If it is missing, `make` gets a
/// folder to work in, and returns the one inside it that is to be kept.
pub fn once(name: &str, make: impl FnOnce(&Path) -> Result<PathBuf>) -> Result<PathBuf> {
    let kept = folder()?.join(name);
    if !kept.exists() {
        let work = kept.with_file_name(format!(".{name}-{}", std::process::id()));
        let result = make(&work).and_then(|tree| Ok(fs::rename(tree, &kept)?));
        fs::remove_dir_all(&work).ok();
        result?;
    }
    Ok(kept)
}
