//! The pager that text goes through on a terminal, chosen as perf chooses it.

use std::env;
use std::io::{self, BufWriter, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::SIGINT;

use crate::browser;

/// What a shell exits with when it cannot find or run a command.
const NOT_RUN: [i32; 2] = [126, 127];

static IS_WANTED: AtomicBool = AtomicBool::new(true);

pub fn turn_off() {
    IS_WANTED.store(false, Relaxed);
}

pub struct Pager(Child);

impl Pager {
    /// `None` where there is no terminal, or no pager.
    pub fn start() -> Option<Self> {
        if !IS_WANTED.load(Relaxed) || !browser::is_possible() {
            return None;
        }
        let mut command = match ["PERF_PAGER", "PAGER"].into_iter().find_map(env::var_os) {
            Some(line) if line.is_empty() || line == "cat" => return None,
            Some(line) => {
                let mut shell = Command::new("sh");
                shell.arg("-c").arg(line);
                shell
            }
            None => Command::new("less"),
        };
        // Quit if one screen holds it all, show colours, do not wrap, and leave the text on show.
        command.env("LESS", env::var_os("LESS").unwrap_or("FRSX".into()));
        let child = command.stdin(Stdio::piped()).spawn().ok()?;
        // Ctrl-C is for the pager. If it ended us, the shell would take the terminal from that.
        signal_hook::flag::register(SIGINT, Arc::default()).ok();
        Some(Self(child))
    }

    /// Returns when the user has left the pager.
    pub fn show(mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let mut out = BufWriter::new(self.0.stdin.take().context("the pager takes no input")?);
        let written = write(&mut out).and_then(|()| out.flush());
        drop(out);
        let status = self.0.wait().context("cannot wait for the pager")?;
        let has_run = status.code().is_none_or(|code| !NOT_RUN.contains(&code));
        ensure!(
            has_run,
            "cannot run the pager; mend $PERF_PAGER or $PAGER, or use `kernray --no-pager`"
        );
        match written {
            // The user has read enough. The notes and checks are still due.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write to the pager"),
        }
    }
}
