//! Turns the signals that would end the program into a request to finish.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, TERM_SIGNALS};

/// From now on Ctrl-C, `kill` and a closed terminal only set this flag.
pub fn catch() -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    for &signal in TERM_SIGNALS.iter().chain(&[SIGHUP]) {
        signal_hook::flag::register(signal, flag.clone()).context("cannot catch signals")?;
    }
    Ok(flag)
}
