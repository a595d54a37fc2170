//! Which virtual machine to sample, and how.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use kernray_capture::vm::kvm::{self, Vmm};
use kernray_capture::vm::{self, Limits, Outcome, QemuCommand, Settings, gdb, plugin};
use kernray_model::Role;
use kernray_symbols::live::{GuestFiles, Opener};
use kernray_symbols::{Scope, Search};

use super::watch::WatchOptions;
use crate::exit::usage;
use crate::output;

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
    /// Stop one of a KVM guest's CPUs at a time, under any VMM; counts time
    Kvm,
}

/// Where a machine is, as the options say.
pub enum Subject<'a> {
    Stub(&'a str),
    Processes(&'a [i32]),
    AllGuests,
    /// It is yet to be started.
    Command(&'a [OsString]),
}

/// A machine that is ready to be sampled, or several KVM guests.
pub struct VirtualMachine {
    method: Method,
    /// Why `auto` did not take the plugin.
    fallback: Option<String>,
    connection: Connection,
    /// One for each guest.
    guests: Vec<Opener>,
    cache: Option<PathBuf>,
}

enum Connection {
    Stub(String),
    Qemu(QemuCommand),
    Vmms(Vec<Vmm>),
}

impl<'a> Subject<'a> {
    pub fn of(stub: Option<&'a str>, pids: &'a [i32], all: bool, command: &'a [OsString]) -> Self {
        match stub {
            Some(address) => Self::Stub(address),
            None if all => Self::AllGuests,
            None if !pids.is_empty() => Self::Processes(pids),
            None => Self::Command(command),
        }
    }

    fn connect(self, method: Method) -> Result<Connection> {
        let conflict = match (&self, method) {
            (Self::Stub(_), Method::Plugin) => {
                Some("a plugin is loaded as QEMU starts, so it cannot go with --gdb")
            }
            (Self::Stub(_) | Self::Command([]), Method::Kvm) => {
                Some("the KVM method takes --pid, --all, or a VMM's command line after `--`")
            }
            (Self::Processes(_) | Self::AllGuests, Method::Gdb | Method::Plugin) => {
                Some("only the KVM method finds a guest by its process; leave out --method")
            }
            (Self::Command([]), Method::Auto) => {
                Some("give QEMU's command line after `--`, or a running guest with --pid or --gdb")
            }
            _ => None,
        };
        if let Some(message) = conflict {
            return Err(usage(message));
        }
        let connection = match self {
            Self::Stub(address) => Ok(Connection::Stub(address.into())),
            Self::Command(words) => QemuCommand::new(words).map(Connection::Qemu),
            Self::AllGuests => Vmm::all(&output::say).map(Connection::Vmms),
            Self::Processes(pids) => open_each(pids).map(Connection::Vmms),
        };
        connection.map_err(failure)
    }
}

impl VirtualMachine {
    /// Checks the command line, and opens the files that the user named.
    pub fn new(method: Method, subject: Subject, search: &Search) -> Result<Self> {
        let connection = subject.connect(method)?;
        let guests = match &connection {
            Connection::Stub(_) => GuestFiles::opener(vec![], search.clone()).map(|it| vec![it]),
            Connection::Qemu(command) => {
                GuestFiles::opener(command.loaded_files(), search.clone()).map(|it| vec![it])
            }
            Connection::Vmms(vmms) => vmms
                .iter()
                .map(|vmm| GuestFiles::opener(vec![], for_guest(search, vmm.pid)))
                .collect(),
        };
        let guests = guests.map_err(|error| usage(error.to_string()))?;
        let (method, fallback) = match (&connection, method) {
            (Connection::Vmms(_), _) => (Method::Kvm, None),
            (Connection::Qemu(command), Method::Auto) if kvm::suits(command) => (Method::Kvm, None),
            (Connection::Qemu(command), Method::Auto) => match plugin::obstacle(command) {
                None => (Method::Plugin, None),
                Some(why) => (Method::Gdb, Some(format!("sampling through GDB, since {why}"))),
            },
            _ => (method, None),
        };
        Ok(Self { method, fallback, connection, guests, cache: search.cache.clone() })
    }

    /// What to call the program that is started.
    pub fn program(&self) -> String {
        match (&self.connection, self.method) {
            (Connection::Qemu(it), Method::Kvm) if !it.name().contains("qemu") => it.name(),
            _ => "QEMU".into(),
        }
    }

    /// `expression` is the value of `--task`.
    pub fn with_tasks(self, expression: Option<&str>) -> Result<Self> {
        let Some(expression) = expression else { return Ok(self) };
        let refuse = |why| usage(format!("cannot use --task '{expression}': {why}"));
        self.with_files(|guests| {
            // Among several guests, it is for those whose kernel was given.
            let has_kernel = guests.iter().any(|guest| guest.kernel().is_some());
            let mut guests = guests.iter_mut().filter(|it| it.kernel().is_some() == has_kernel);
            guests.try_for_each(|guest| guest.name_tasks(expression).map_err(refuse))
        })
    }

    pub(super) fn watching(self, options: &WatchOptions) -> Result<Self> {
        if options.is_empty() {
            return Ok(self);
        }
        self.with_files(|guests| guests.iter_mut().try_for_each(|guest| options.apply(guest)))
    }

    /// Opens all files now, so that a bad option is refused before anything is started.
    fn with_files(self, change: impl FnOnce(&mut [GuestFiles]) -> Result<()>) -> Result<Self> {
        let mut guests = Vec::from_iter(self.guests.into_iter().map(|open| open()));
        change(&mut guests)?;
        let guests = guests.into_iter().map(|guest| Box::new(|| guest) as Opener).collect();
        Ok(Self { guests, ..self })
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
        let Self { method, fallback, connection, mut guests, cache } = self;
        let settings = Settings { out: Box::new(out), limits, tell, cache };
        let outcome = match connection {
            Connection::Vmms(vmms) => kvm::attach(
                vmms.into_iter().zip(guests.into_iter().map(|open| open())).collect(),
                settings,
            ),
            Connection::Stub(address) => {
                gdb::attach(&address, settings.session(guests.remove(0)()))
            }
            Connection::Qemu(command) => {
                let (command, open) = (&QemuCommand { log, ..command }, guests.remove(0));
                match method {
                    Method::Kvm => kvm::launch(command, open(), settings),
                    Method::Plugin => plugin::launch(command, open, settings),
                    _ => gdb::launch(command, settings.session(open()), fallback.as_deref()),
                }
            }
        };
        outcome.map_err(failure)
    }
}

/// Each process once, though it may be named twice, or by two of its threads.
fn open_each(pids: &[i32]) -> vm::Result<Vec<Vmm>> {
    let mut vmms = pids.iter().map(|&pid| Vmm::open(pid)).collect::<vm::Result<Vec<_>>>()?;
    vmms.sort_by_key(|vmm| vmm.pid);
    vmms.dedup_by_key(|vmm| vmm.pid);
    Ok(vmms)
}

/// Without the files that were given for the host or for another guest.
fn for_guest(search: &Search, pid: i32) -> Search {
    let mut search = search.clone();
    search.given.retain(|given| match given.scope {
        Scope::Only(role) => role == Role::Target || role == Role::Guest(pid),
        Scope::Any | Scope::AnyGuest => true,
    });
    search
}

fn failure(error: vm::Error) -> anyhow::Error {
    match error {
        vm::Error::Usage(message) => usage(message),
        other => other.into(),
    }
}
