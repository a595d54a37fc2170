//! The plugin method: QEMU's emulator loads a library of ours, which counts instructions.
//!
//! The library's source is in `plugin/`, beside `src/`. It always counts [`totals`]. Where QEMU lets
//! it look into a CPU it also reports [`stops`]; elsewhere [`counts`] stand in for them. With our
//! [`plans`] of the code it follows calls, and reports what it has [`measured`].

mod counts;
mod measured;
mod plans;
mod server;
mod stops;
mod totals;
mod wire;

use std::fs;
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use kernray_formats::stream::header_for;
use kernray_formats::stream::wire::{Header, Method, NoteKind, Unit};
use kernray_model::{Arch, Family};
use kernray_symbols::live::Opener;

use self::counts::Counts;
use self::plans::Planner;
use self::server::{Served, Server};
use self::stops::Stops;
use self::wire::{Channel, Hello, Report, Setup};
use super::{
    End, Error, Limits, Outcome, PrivateSocket, Qemu, QemuCommand, Recorder, Result, Settings,
};

/// Empty if it could not be built for this platform.
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/plugin.so"));

/// A frequency is read as if each CPU ran this many instructions in a second.
const NOMINAL_SPEED: u64 = 1_000_000_000;
pub const DEFAULT_FREQUENCY: u32 = 1000;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

const NO_STACKS: &str = "this QEMU lets a plugin count instructions but not read registers, so \
    there are no call stacks; QEMU 9.2 or later gives them, as does `--method gdb`";

/// Why the GDB method would serve this command better, if it would. It continues "since".
pub fn obstacle(command: &QemuCommand) -> Option<String> {
    if let Some(name) = command.accelerator() {
        return Some(format!("the plugin needs emulation, and this command asks for {name}"));
    }
    if command.has("readconfig") {
        return Some(
            "-readconfig may ask for an accelerator; if not, say `--method plugin`".into(),
        );
    }
    let name = command.name();
    match try_loading(command) {
        None => Some(format!(
            "{name} may be a script, which is not started twice to try the plugin; if it passes \
             its arguments on to QEMU's emulator, say `--method plugin`"
        )),
        Some(Err(why)) => Some(format!("{name} cannot load the plugin: {why}")),
        // Neither method gives stacks, and most such stubs do not say where the program counter is.
        Some(Ok(hello)) if arch_of(&hello).cpu().is_none() => None,
        Some(Ok(hello)) if !shows_registers(arch_of(&hello)) => {
            Some("the plugin gives no call stacks on this machine".into())
        }
        Some(Ok(hello)) if !hello.has_stacks => Some(
            "a plugin gets call stacks only from QEMU 9.2 on; `--method plugin` counts \
             instructions without them"
                .into(),
        ),
        Some(Ok(_)) => None,
    }
}

/// Starts QEMU without a machine, and returns the plugin's greeting or else the complaint. `None`
/// for any other program, since a script may do anything with its arguments.
fn try_loading(command: &QemuCommand) -> Option<Result<Hello, String>> {
    if !command.name().starts_with("qemu-system-") {
        return None;
    }
    let log = tempfile::NamedTempFile::new().or_else(|_| tempfile::NamedTempFile::new_in("/tmp"));
    let greet = || {
        let arguments = "-machine none -nodefaults -nic none -display none".split(' ');
        let trial = QemuCommand {
            program: command.program.clone(),
            arguments: arguments.map(Into::into).collect(),
            log: log.as_ref().ok().and_then(|log| log.reopen().ok()),
        };
        let (mut qemu, socket) = start(&trial, NOMINAL_SPEED)?;
        let stream = socket.accept(&mut qemu, &AtomicBool::new(false))?;
        Channel::new(&stream).receive().map_err(Error::Plugin)
    };
    Some(greet().map_err(|error| {
        let said = log.as_ref().ok().and_then(|log| fs::read_to_string(log).ok());
        said.and_then(|text| Some(text.lines().next_back()?.into())).unwrap_or(error.to_string())
    }))
}

/// QEMU ends before the plugin's greeting both for a bad option and for a plugin that it refuses.
fn blame(command: &QemuCommand, error: Error) -> Error {
    const FIX: &str = "use `--method gdb`, or set TMPDIR to a folder where programs may run";
    if !matches!(error, Error::EndedEarly { .. }) {
        return error;
    }
    match try_loading(command) {
        Some(Err(why)) if why.contains("plugin") => {
            Error::Unsupported(format!("{} cannot load the plugin; {FIX}", command.name()))
        }
        Some(_) => error,
        None => Error::Unsupported(format!("{error}; if it could not load the plugin, {FIX}")),
    }
}

/// Starts QEMU, opens the guest's files while that sets up its machine, and samples it.
pub fn launch(command: &QemuCommand, open: Opener, settings: Settings) -> Result<Outcome> {
    if let Some(name) = command.accelerator() {
        return Err(Error::Usage(format!(
            "the plugin works only under emulation, and this command asks for {name}; \
             use `--method gdb`, or give QEMU `-accel tcg`"
        )));
    }
    let limits = settings.limits;
    let period = (NOMINAL_SPEED / u64::from(limits.frequency.max(1))).max(1);
    let (mut qemu, socket) = start(command, period)?;
    let session = settings.session(open());
    let stream =
        socket.accept(&mut qemu, limits.interrupted).map_err(|error| blame(command, error))?;
    drop(socket);
    let mut channel = Channel::new(&stream);
    let hello: Hello = channel.receive().map_err(Error::Plugin)?;
    let arch = arch_of(&hello);
    let stops = Stops::new(arch, session.guest.is_big_endian());
    let header = Header {
        method: Method::Plugin,
        unit: Unit::Instructions,
        weight: period,
        ..header_for(arch)
    };
    // A 64-bit machine runs 32-bit kernels too.
    let followed = session.guest.arch().filter(|own| own.family == arch.family).unwrap_or(arch);
    let planner = Planner::new(session.guest.watched.clone(), followed);
    // A failure shows as a QEMU that did not start.
    let sends_code = session.guest.has_programs();
    channel.send(&Setup { following: planner.following(), sends_code }).ok();
    let mut recorder = Recorder::new(session, header)?;
    let (start, counts) = (Instant::now(), (!hello.has_stacks).then(|| Counts::new(period)));
    let mut server =
        Server { channel, recorder: &mut recorder, planner, arch, stops, counts, start };
    let (mut has_started, is_over) = (false, AtomicBool::new(false));
    let (served, end) = thread::scope(|scope| {
        // The plugin must be served until QEMU exits, so another thread enforces the limits.
        let watcher = scope.spawn(|| {
            let end = watch(&mut qemu, limits, start, &is_over);
            stream.shutdown(Shutdown::Read).ok();
            end
        });
        let mut serve = || {
            let Ok(Report::Started { shows }) = server.channel.receive() else { return Ok(None) };
            has_started = true;
            server.planner.check(shows)?;
            if let Some(text) = why_no_stacks(arch, &hello, server.planner.watched.measures()) {
                server.recorder.note(NoteKind::Info, text)?;
            }
            server.serve().map(Some)
        };
        let served = serve().map(Option::unwrap_or_default);
        is_over.store(!matches!(served, Ok(Served { is_stopped: false, .. })), Ordering::Relaxed);
        stream.shutdown(Shutdown::Both).ok();
        (served, watcher.join().unwrap_or(End::Interrupted))
    });
    if let (false, End::Exited(status)) = (has_started, &end) {
        return Err(Error::EndedEarly { program: command.name(), status: *status });
    }
    let (end, instructions) = match served {
        Ok(served) => (if served.is_stopped { End::Stopped } else { end }, served.instructions),
        Err(error) => (End::Failed(error), 0),
    };
    let (elapsed, samples) = (start.elapsed(), recorder.finish()?);
    Ok(Outcome { end, samples, instructions, elapsed, pauses: None })
}

fn start(command: &QemuCommand, period: u64) -> Result<(Qemu, PrivateSocket)> {
    if LIBRARY.is_empty() {
        return Err(Error::Unsupported(
            "this kernray was built without its QEMU plugin, for a target that cannot make shared \
             libraries; use `--method gdb`, or install kernray with cargo on this machine"
                .into(),
        ));
    }
    let listener = PrivateSocket::new()?;
    let path = listener.folder().join("kernray-plugin.so");
    fs::write(&path, LIBRARY).map_err(Error::Socket)?;
    let (file, socket) = (path.display().to_string().replace(',', ",,"), listener.address());
    let plugin = format!("file={file},socket={socket},period={period}");
    Ok((command.start(&["-plugin", &plugin])?, listener))
}

/// Waits for the run's end, and then ends QEMU.
fn watch(qemu: &mut Qemu, limits: Limits, start: Instant, is_over: &AtomicBool) -> End {
    loop {
        let status = qemu.exit_within(POLL_INTERVAL);
        let over = is_over.load(Ordering::Relaxed).then_some(End::Interrupted);
        if let Some(end) = limits.reached(start).or(status.map(End::Exited)).or(over) {
            qemu.end();
            return end;
        }
    }
}

fn arch_of(hello: &Hello) -> Arch {
    Arch::from_uname(&String::from_utf8_lossy(&hello.target)).unwrap_or(Arch::UNKNOWN)
}

/// A plugin sees only the registers that QEMU has a target description of.
fn shows_registers(arch: Arch) -> bool {
    arch.family != Family::Mips
}

fn why_no_stacks(arch: Arch, hello: &Hello, measures: bool) -> Option<&'static str> {
    if arch.cpu().is_none() {
        Some("this machine's registers are not known, so there are no call stacks")
    } else if !shows_registers(arch) {
        Some(
            "QEMU shows a plugin no registers of this machine, so there are no call stacks; \
             `--method gdb` gives them",
        )
    } else if measures {
        (!hello.has_stacks)
            .then_some("the samples have no call stacks, which need QEMU 9.2 or later")
    } else {
        (!hello.has_stacks).then_some(NO_STACKS)
    }
}
