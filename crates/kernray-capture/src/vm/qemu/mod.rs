//! Starts QEMU with the user's own arguments and a few of ours, and never leaves it behind.

mod command;
mod socket;

use std::ffi::OsStr;
use std::io;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};

pub use self::command::QemuCommand;
pub use self::socket::PrivateSocket;
use super::{Error, Result};
use crate::process::{Supervised, Supervisor};

impl QemuCommand {
    pub(super) fn start(&self, more_arguments: &[impl AsRef<OsStr>]) -> Result<Qemu> {
        self.start_with(|command| _ = command.args(more_arguments))
    }

    /// QEMU ends with us, even behind a wrapper script.
    pub(super) fn start_with(&self, prepare: impl FnOnce(&mut Command)) -> Result<Qemu> {
        let failure = |source: io::Error| match source.kind() {
            io::ErrorKind::NotFound => Error::Usage(format!(
                "{}: no such program; install QEMU, or give its path",
                self.program.display()
            )),
            _ => Error::Spawn { program: self.program.display().to_string(), source },
        };
        let mut command = Command::new(&self.program);
        prepare(command.args(&self.arguments));
        if let Some(log) = &self.log {
            let copy = || log.try_clone().map_err(failure);
            command.stdin(Stdio::null()).stdout(copy()?).stderr(copy()?);
        }
        let terminal = tcgetattr(io::stdin()).ok().filter(|_| self.log.is_none());
        let child = Supervisor::start().spawn(&mut command).map_err(failure)?;
        Ok(Qemu { child, name: self.name(), terminal })
    }
}

/// A running QEMU. Dropping it ends it.
pub struct Qemu {
    child: Supervised,
    name: String,
    /// Its settings before QEMU changed them.
    terminal: Option<Termios>,
}

impl Qemu {
    /// `None` if it still runs after so long.
    pub fn exit_within(&mut self, timeout: Duration) -> Option<ExitStatus> {
        self.child.wait(timeout)
    }

    /// Its own id, and those of the scripts around it.
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    pub fn processes(&self) -> Vec<i32> {
        self.child.processes()
    }

    /// SIGTERM, and then SIGKILL.
    pub fn end(&mut self) {
        self.child.end();
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        self.end();
        // A wrapper script passes a fatal signal on as a status above 128.
        let has_crashed = self.child.status().is_some_and(|it| it.code().is_none_or(|it| it > 128));
        if let Some(settings) = self.terminal.as_ref().filter(|_| has_crashed) {
            tcsetattr(io::stdin(), OptionalActions::Now, settings).ok();
        }
    }
}
