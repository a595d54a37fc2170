//! Which virtual machine to sample, and how.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;

use anyhow::Result;
use clap::ValueEnum;
use kernray_capture::vm::{self, Guest, Limits, Outcome, QemuCommand, Session, gdb};
use kernray_symbols::Search;

use crate::exit::usage;

/// Samples a second, unless the user says otherwise.
pub const DEFAULT_FREQUENCY: u32 = 101;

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
    place: Place,
    guest: Guest,
}

enum Place {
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
        let place = match stub {
            Some(_) if method == Method::Plugin => {
                return Err(usage("a plugin is loaded as QEMU starts, so it cannot go with --gdb"));
            }
            Some(address) => Place::Stub(address.into()),
            None => Place::Qemu(QemuCommand::new(qemu).map_err(failure)?),
        };
        let command = if let Place::Qemu(command) = &place { Some(command) } else { None };
        let guest =
            Guest::open(command, &search.given, search.cache.as_deref()).map_err(failure)?;
        Ok(Self { method, place, guest })
    }

    /// Writes the stream to `out` until the guest ends or a limit is reached. QEMU has the terminal,
    /// unless there is a `log` for its output. `tell` hears at once of such things as a panic.
    pub fn sample(
        self,
        out: impl Write + Send,
        limits: Limits,
        log: Option<File>,
        tell: &(dyn Fn(&str) + Sync),
    ) -> Result<Outcome> {
        let session = Session { guest: self.guest, out: Box::new(out), limits, tell };
        let outcome = match self.place {
            Place::Stub(address) => gdb::attach(&address, session),
            Place::Qemu(command) => launch(self.method, &QemuCommand { log, ..command }, session),
        };
        outcome.map_err(failure)
    }
}

fn launch(method: Method, command: &QemuCommand, session: Session) -> vm::Result<Outcome> {
    match method {
        Method::Auto | Method::Gdb => gdb::launch(command, session),
        Method::Plugin => {
            Err(vm::Error::Usage("this build has no plugin; use --method gdb".into()))
        }
    }
}

fn failure(error: vm::Error) -> anyhow::Error {
    match error {
        vm::Error::Usage(message) => usage(message),
        other => other.into(),
    }
}
