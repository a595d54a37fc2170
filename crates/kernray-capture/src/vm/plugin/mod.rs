//! The plugin method: QEMU's emulator loads a library of ours, which counts instructions.
//!
//! The library's source is in `plugin/`, beside `src/`. Where QEMU lets it look into a CPU it
//! reports [`stops`]; elsewhere it reports [`counts`].

mod counts;
mod stops;
mod wire;

use std::fs;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use kernray_formats::stream::header_for;
use kernray_formats::stream::wire::{Header, Method, NoteKind, Unit};
use kernray_model::{Arch, Family};

use self::counts::{Counts, Programs};
use self::stops::Stops;
use self::wire::{Channel, Hello, Report};
use super::{
    End, Error, Limits, Outcome, PrivateSocket, Qemu, QemuCommand, Recorder, Result, Session,
};

/// Empty if it could not be built for this platform.
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/plugin.so"));

/// A frequency is read as if each CPU ran this many instructions in a second.
const NOMINAL_SPEED: u64 = 1_000_000_000;
pub const DEFAULT_FREQUENCY: u32 = 1000;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

const NO_STACKS: &str = "This QEMU lets a plugin count instructions but not read registers, so \
    there are no call stacks. QEMU 9.2 or later gives them, as does `--method gdb`.";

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
        let (_qemu, stream) = start(&trial, NOMINAL_SPEED, false, &AtomicBool::new(false))?;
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

/// Starts QEMU and samples it.
pub fn launch(command: &QemuCommand, session: Session) -> Result<Outcome> {
    if let Some(name) = command.accelerator() {
        return Err(Error::Usage(format!(
            "the plugin works only under emulation, and this command asks for {name}; \
             use `--method gdb`, or give QEMU `-accel tcg`"
        )));
    }
    let limits = session.limits;
    let period = (NOMINAL_SPEED / u64::from(limits.frequency.max(1))).max(1);
    let (mut qemu, stream) =
        start(command, period, session.guest.has_programs(), limits.interrupted)
            .map_err(|error| blame(command, error))?;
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
    let mut recorder = Recorder::new(session, header)?;
    let mut has_started = false;
    let (start, has_failed) = (Instant::now(), AtomicBool::new(false));
    let end = thread::scope(|scope| {
        // The plugin must be served until QEMU exits, so another thread enforces the limits.
        let watcher = scope.spawn(|| {
            let end = watch(&mut qemu, limits, start, &has_failed);
            stream.shutdown(Shutdown::Read).ok();
            end
        });
        has_started = matches!(channel.receive(), Ok(Report::Started {}));
        let mut served = Ok(());
        if let Some(text) = why_no_stacks(arch, &hello).filter(|_| has_started) {
            served = recorder.note(NoteKind::Info, text);
        }
        served =
            served.and_then(|()| serve(&mut channel, &mut recorder, stops, arch, period, start));
        has_failed.store(served.is_err(), Ordering::Relaxed);
        stream.shutdown(Shutdown::Both).ok();
        let end = watcher.join().unwrap_or(End::Interrupted);
        served.map_or_else(End::Failed, |()| end)
    });
    if let (false, End::Exited(status)) = (has_started, &end) {
        return Err(Error::EndedEarly { program: command.name(), status: *status });
    }
    let elapsed = start.elapsed();
    Ok(Outcome { end, samples: recorder.finish()?, elapsed, pauses: None })
}

fn start(
    command: &QemuCommand,
    period: u64,
    has_programs: bool,
    interrupted: &AtomicBool,
) -> Result<(Qemu, UnixStream)> {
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
    let plugin = format!("file={file},socket={socket},period={period},code={has_programs}");
    let mut qemu = command.start(&["-plugin", &plugin])?;
    let stream = listener.accept(&mut qemu, interrupted)?;
    Ok((qemu, stream))
}

/// Waits for the run's end, and then ends QEMU.
fn watch(qemu: &mut Qemu, limits: Limits, start: Instant, has_failed: &AtomicBool) -> End {
    loop {
        let status = qemu.exit_within(POLL_INTERVAL);
        let failure = has_failed.load(Ordering::Relaxed).then_some(End::Interrupted);
        if let Some(end) = limits.reached(start).or(status.map(End::Exited)).or(failure) {
            qemu.end();
            return end;
        }
    }
}

/// Records what the plugin reports until the socket closes, as it does however QEMU ends.
fn serve(
    channel: &mut Channel<&UnixStream>,
    recorder: &mut Recorder,
    mut stops: Stops,
    arch: Arch,
    period: u64,
    start: Instant,
) -> Result<()> {
    let (mut counts, mut programs) = (Counts::new(period), Programs::default());
    let now = || start.elapsed().as_nanos() as u64;
    while let Ok(report) = channel.receive() {
        match report {
            Report::Registers { cpu, names } => stops.choose(channel, cpu, &names),
            Report::Stop { stop } => stops.record(channel, recorder, &stop, now())?,
            Report::Counts { cpu, blocks } => {
                for block in &blocks {
                    let space = programs.space_of(block, recorder);
                    let due = counts.add(cpu, space, block, &|at| recorder.function_at(space, at));
                    due.into_iter().try_for_each(|sample| sample.record(recorder, arch, now()))?;
                }
            }
            Report::Started {} | Report::Memory { .. } => {}
        }
        recorder.flush()?;
    }
    counts.remainders().try_for_each(|sample| sample.record(recorder, arch, now()))
}

fn arch_of(hello: &Hello) -> Arch {
    Arch::from_uname(&String::from_utf8_lossy(&hello.target)).unwrap_or(Arch::UNKNOWN)
}

/// A plugin sees only the registers that QEMU has a target description of.
fn shows_registers(arch: Arch) -> bool {
    arch.family != Family::Mips
}

fn why_no_stacks(arch: Arch, hello: &Hello) -> Option<&'static str> {
    if arch.cpu().is_none() {
        Some("This machine's registers are not known, so there are no call stacks.")
    } else if !shows_registers(arch) {
        Some(
            "QEMU shows a plugin no registers of this machine, so there are no call stacks. \
             `--method gdb` gives them.",
        )
    } else {
        (!hello.has_stacks).then_some(NO_STACKS)
    }
}
