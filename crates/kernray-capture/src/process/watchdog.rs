//! A second process of this program, which ends our children if we die without doing so.
//!
//! It reads a line for each child from a pipe, whose end tells it that we are gone.

use std::io::{self, Write};
use std::process::{Child, Stdio};

use rustc_hash::FxHashSet;

use super::helper;
use super::tree::{self, Process};

const ARGUMENT: &str = "--be-watchdog";

pub(super) struct Watchdog(Child);

impl Watchdog {
    pub fn start() -> io::Result<Self> {
        helper::command(ARGUMENT).stdin(Stdio::piped()).spawn().map(Self)
    }

    pub fn watch(&mut self, process: Process) {
        if let Some(pipe) = &mut self.0.stdin {
            pipe.write_all(format!("{}\n", name(&process)).as_bytes()).ok();
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

/// Call this first in `main`. If the program was started as the watchdog, it does not return.
pub fn run_if_requested() {
    if helper::is_requested(ARGUMENT) {
        let watched: FxHashSet<_> = io::stdin().lines().map_while(Result::ok).collect();
        tree::terminate(|process| watched.contains(&name(process)));
        std::process::exit(0);
    }
}

fn name(process: &Process) -> String {
    format!("{} {}", process.pid.as_raw_nonzero(), process.start_time)
}
