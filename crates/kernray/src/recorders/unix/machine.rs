//! Which virtual machine to sample, and how.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;

use anyhow::Result;
use clap::ValueEnum;
use kernray_capture::vm::{self, Limits, Outcome, QemuCommand, Session, gdb, plugin};
use kernray_symbols::Search;
use kernray_symbols::live::GuestFiles;

use crate::exit::usage;

/// Samples a second, unless the user says otherwise.
const DEFAULT_FREQUENCY: u32 = 101;
pub const MAX_FREQUENCY: u32 = 100_000;

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Method {
    /// The best one that gives call stacks
    #[default]
    Auto,
    /// Stop the machine now and then through its GDB stub; counts time
    Gdb,
    /// Load a plugin into QEMU's emulator; counts instructions
    Plugin,
}

/// A machine that is ready to be sampled.
pub struct VirtualMachine {
    method: Method,
    /// Why `auto` did not take the plugin.
    fallback: Option<String>,
    connection: Connection,
    guest: GuestFiles,
}

enum Connection {
    Stub(String),
    Qemu(QemuCommand),
}

impl VirtualMachine {
    /// Checks the command line, and opens the guest's files. `stub` is the value of `--gdb`.
    pub fn new(
        method: Method,
        stub: Option<&str>,
        qemu: &[OsString],
        search: &Search,
    ) -> Result<Self> {
        let connection = match stub {
            Some(_) if method == Method::Plugin => {
                return Err(usage("a plugin is loaded as QEMU starts, so it cannot go with --gdb"));
            }
            Some(address) => Connection::Stub(address.into()),
            None => Connection::Qemu(QemuCommand::new(qemu).map_err(failure)?),
        };
        let command =
            if let Connection::Qemu(command) = &connection { Some(command) } else { None };
        let loaded = command.map(QemuCommand::loaded_files).unwrap_or_default();
        let guest = GuestFiles::open(&loaded, search).map_err(|error| usage(error.to_string()))?;
        let (method, fallback) = match command
            .filter(|_| method == Method::Auto)
            .map(plugin::obstacle)
        {
            Some(None) => (Method::Plugin, None),
            Some(Some(why)) => (Method::Gdb, Some(format!("sampling through GDB, since {why}"))),
            None => (method, None),
        };
        Ok(Self { method, fallback, connection, guest })
    }

    /// `expression` is the value of `--task`.
    pub fn with_tasks(mut self, expression: Option<&str>) -> Result<Self> {
        if let Some(expression) = expression {
            let refuse = |why| usage(format!("cannot use --task '{expression}': {why}"));
            self.guest.name_tasks(expression).map_err(refuse)?;
        }
        Ok(self)
    }

    /// What the user presses to end the run.
    pub fn quit_keys(&self) -> &'static str {
        match &self.connection {
            Connection::Qemu(command) if command.takes_ctrl_c() => "Ctrl-A X",
            _ => "Ctrl-C",
        }
    }

    pub fn default_frequency(&self) -> u32 {
        if self.method == Method::Plugin { plugin::DEFAULT_FREQUENCY } else { DEFAULT_FREQUENCY }
    }

    /// Writes the stream to `out` until the guest ends or a limit is reached. QEMU has the terminal,
    /// unless there is a `log` for its output. `tell` shows notes as they arise.
    pub fn sample(
        self,
        out: impl Write + Send,
        limits: Limits,
        log: Option<File>,
        tell: &(dyn Fn(&str) + Sync),
    ) -> Result<Outcome> {
        let session = Session { guest: self.guest, out: Box::new(out), limits, tell };
        let outcome = match self.connection {
            Connection::Stub(address) => gdb::attach(&address, session),
            Connection::Qemu(command) if self.method == Method::Plugin => {
                plugin::launch(&QemuCommand { log, ..command }, session)
            }
            Connection::Qemu(command) => {
                gdb::launch(&QemuCommand { log, ..command }, session, self.fallback.as_deref())
            }
        };
        outcome.map_err(failure)
    }
}

fn failure(error: vm::Error) -> anyhow::Error {
    match error {
        vm::Error::Usage(message) => usage(message),
        other => other.into(),
    }
}
