//! The caches and servers that the environment names, in the variables that other tools use too.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kernray_symbols::Debuginfod;

use super::path::expand_home;

const DEFAULT_TIMEOUT: u64 = 30;

fn folder(variable: &str) -> Option<PathBuf> {
    env::var_os(variable)
        .filter(|folder| !folder.is_empty())
        .map(|folder| expand_home(folder.as_ref()))
}

/// perf's build-id cache. `chosen` is the value of `--buildid-dir`.
pub fn build_ids(chosen: Option<&Path>) -> Option<PathBuf> {
    chosen
        .map(PathBuf::from)
        .or_else(|| folder("PERF_BUILDID_DIR"))
        .or_else(|| Some(env::home_dir()?.join(".debug")))
}

/// Nothing is ever fetched unless `DEBUGINFOD_URLS` names a server.
pub fn debuginfod() -> Option<Debuginfod> {
    let caches = || folder("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache =
        folder("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches()?.join("debuginfod_client")))?;
    let seconds = env::var("DEBUGINFOD_TIMEOUT")
        .ok()
        .and_then(|text| text.parse::<u32>().ok())
        .filter(|&seconds| seconds > 0);
    Debuginfod::new(
        &env::var("DEBUGINFOD_URLS").ok()?,
        cache,
        Duration::from_secs(seconds.map_or(DEFAULT_TIMEOUT, u64::from)),
    )
}
