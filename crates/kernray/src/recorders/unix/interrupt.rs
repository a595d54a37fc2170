//! Turns the signals that would end the program into a request to finish.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};
use kernray_capture::signals::was_ignored;
use signal_hook::consts::{SIGHUP, SIGXFSZ, TERM_SIGNALS};

use crate::{output, relay};

/// From now on Ctrl-C, `kill` and a closed terminal only set this flag, and a stalled standard
/// error does not keep us from seeing it.
pub fn catch() -> Result<Arc<AtomicBool>> {
    for &signal in TERM_SIGNALS.iter().chain(&[SIGHUP]).filter(|&&it| !was_ignored(it)) {
        signal_hook::flag::register(signal, relay::STOP.clone()).context("cannot catch signals")?;
    }
    output::relay_stderr();
    Ok(relay::STOP.clone())
}

/// A write past `ulimit -f` then fails, and is reported like a full disk.
pub fn survive_size_limit() {
    signal_hook::flag::register(SIGXFSZ, Arc::default()).ok();
}
