//! Starts QEMU with the user's own arguments and a few of ours, and never leaves it behind.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use tempfile::TempDir;

use super::{Error, Result};
use crate::process::{Supervised, Supervisor};

/// For QEMU to start on a busy machine.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// The command line that the user gave.
pub struct QemuCommand {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// Takes QEMU's output when the terminal is needed for something else. It then gets no input.
    pub log: Option<File>,
}

impl QemuCommand {
    pub fn new(words: &[OsString]) -> Result<Self> {
        let (program, arguments) = words
            .split_first()
            .ok_or_else(|| Error::Usage("give QEMU's command line after `--`".into()))?;
        let command = Self { program: program.clone(), arguments: arguments.into(), log: None };
        let name = command.name();
        if matches!(&*name, "make" | "ninja" | "cargo" | "just" | "zig") {
            return Err(Error::Usage(format!(
                "{name} would not pass kernray's options on to QEMU; give QEMU's own command line, \
                 or have {name} run kernray, as in `make qemu QEMU='kernray vm -- qemu-system-...'`"
            )));
        }
        if command.has("daemonize") {
            return Err(Error::Usage("kernray must stay with QEMU; leave out -daemonize".into()));
        }
        Ok(command)
    }

    /// The program without its folder, for messages.
    pub fn name(&self) -> String {
        Path::new(&self.program).file_name().unwrap_or(&self.program).display().to_string()
    }

    /// Whether there is an option of this name, which is given without its dash.
    pub fn has(&self, option: &str) -> bool {
        self.arguments.iter().any(|word| is_option(word, option))
    }

    /// The word after each option of this name.
    pub fn values(&self, option: &str) -> impl Iterator<Item = &OsStr> {
        let pairs = self.arguments.windows(2);
        pairs.filter(move |pair| is_option(&pair[0], option)).map(|pair| &*pair[1])
    }

    /// Whether QEMU takes Ctrl-C for the guest's console, and Ctrl-A X for itself.
    pub fn takes_ctrl_c(&self) -> bool {
        self.has("nographic") || self.values("serial").any(|device| device == "mon:stdio")
    }

    /// What the command asks for first in place of the emulator, if anything.
    pub fn accelerator(&self) -> Option<String> {
        let values = |option| self.values(option).filter_map(|value| value.to_str());
        let machines = values("machine").chain(values("M")).flat_map(|value| value.split(','));
        let in_machine = machines.filter_map(|setting| setting.strip_prefix("accel="));
        let given =
            values("accel").map(|value| value.trim_start_matches("accel=")).chain(in_machine);
        let mut names = given.filter_map(|value| value.split([',', ':']).next());
        let name = if self.has("enable-kvm") { "kvm" } else { names.next()? };
        (name != "tcg").then(|| name.into())
    }

    /// The files that QEMU itself puts into the guest's memory, the likeliest kernel first.
    pub fn loaded_files(&self) -> Vec<PathBuf> {
        let devices = self.values("device").filter_map(OsStr::to_str);
        let by_loader = devices.filter_map(|device| {
            let settings = device.strip_prefix("loader,")?.replace(",,", "\0");
            let file = settings.split(',').find_map(|setting| setting.strip_prefix("file="))?;
            Some(file.replace('\0', ",").into())
        });
        let last = |option| self.values(option).last().map(PathBuf::from);
        let files = last("kernel").into_iter().chain(by_loader).chain(last("bios"));
        files.filter(|path| path.is_file()).collect()
    }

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

/// QEMU takes one dash or two.
fn is_option(word: &OsStr, option: &str) -> bool {
    let name = word.to_str().and_then(|word| word.strip_prefix("--").or(word.strip_prefix('-')));
    name == Some(option)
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

/// A socket for QEMU to connect to, in a folder that only this user can enter.
pub struct PrivateSocket {
    listener: UnixListener,
    folder: TempDir,
}

impl PrivateSocket {
    const SOCKET: &str = "socket";

    pub fn new() -> Result<Self> {
        let within = |parent: &Path| {
            let mut builder = tempfile::Builder::new();
            builder.prefix("kernray-").permissions(Permissions::from_mode(0o700));
            let folder = builder.tempdir_in(parent)?;
            let listener = UnixListener::bind(folder.path().join(Self::SOCKET))?;
            listener.set_nonblocking(true)?;
            Ok(Self { listener, folder })
        };
        // A socket's path holds only about a hundred bytes.
        within(&std::env::temp_dir()).or_else(|_| within("/tmp".as_ref())).map_err(Error::Socket)
    }

    /// Other files for QEMU may go here. It is removed with the socket.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The socket's path as a value in one of QEMU's options, where a comma is written twice.
    pub fn address(&self) -> String {
        self.folder().join(Self::SOCKET).display().to_string().replace(',', ",,")
    }

    pub fn accept(&self, qemu: &mut Qemu, interrupted: &AtomicBool) -> Result<UnixStream> {
        let start = Instant::now();
        while start.elapsed() < CONNECT_TIMEOUT {
            if let Ok((stream, _)) = self.listener.accept() {
                stream.set_nonblocking(false).map_err(Error::Socket)?;
                return Ok(stream);
            }
            if interrupted.load(Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            if let Some(status) = qemu.exit_within(POLL_INTERVAL) {
                return Err(Error::EndedEarly { program: qemu.name.clone(), status });
            }
        }
        Err(Error::NeverConnected(qemu.name.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(line: &str) -> Result<QemuCommand> {
        QemuCommand::new(&line.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn finds_the_files_that_qemu_loads() {
        let line = "qemu -bios Cargo.toml -device loader,addr=0,file=src/lib.rs -device e1000 \
                    -kernel missing --kernel src/vm/mod.rs";
        let expected = ["src/vm/mod.rs", "src/lib.rs", "Cargo.toml"].map(PathBuf::from);
        assert_eq!(command(line).unwrap().loaded_files(), expected);
        assert!(command("qemu -bios none").unwrap().loaded_files().is_empty());
    }

    #[test]
    fn knows_when_there_is_no_emulator() {
        for (arguments, expected) in [
            ("-M virt -kernel kvm", None),
            ("-accel tcg,thread=single", None),
            ("-machine q35,accel=tcg:kvm", None),
            ("--enable-kvm", Some("kvm")),
            ("-accel hvf -accel tcg", Some("hvf")),
            ("-M q35,accel=kvm:tcg,smm=off", Some("kvm")),
        ] {
            let command = command(&format!("qemu {arguments}")).unwrap();
            assert_eq!(command.accelerator().as_deref(), expected, "{arguments}");
        }
    }

    #[test]
    fn refuses_what_would_leave_qemu_out_of_reach() {
        assert!(matches!(command("/usr/bin/make qemu"), Err(Error::Usage(_))));
        assert!(matches!(command("qemu -daemonize"), Err(Error::Usage(_))));
    }
}
