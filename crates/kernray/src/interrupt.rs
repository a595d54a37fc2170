//! Turns the signals that would end the program into a request to finish.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};
use signal_hook::consts::TERM_SIGNALS;

/// From now on Ctrl-C, `kill` and a closed terminal only set this flag.
pub fn catch() -> Result<Arc<AtomicBool>> {
    #[cfg(unix)]
    let signals = TERM_SIGNALS.iter().chain(&[signal_hook::consts::SIGHUP]);
    #[cfg(not(unix))]
    let signals = TERM_SIGNALS;

    let flag = Arc::new(AtomicBool::new(false));
    for &signal in signals {
        signal_hook::flag::register(signal, flag.clone()).context("cannot catch signals")?;
    }
    Ok(flag)
}
