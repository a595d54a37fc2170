//! kernray's plugin for QEMU's emulator. It is never linked into the program: `build.rs` makes a
//! shared library of it, which the program carries as bytes.
//!
//! The plugin counts every block's runs, samples where QEMU lets it, and follows calls if it is asked
//! to. Decoding, unwinding and writing are done by kernray, at the other end of a socket.

mod block;
mod counting;
mod cpus;
mod events;
mod follow;
mod qemu;
mod redo;
mod sampling;
mod socket;
mod version;
#[allow(dead_code, reason = "each end uses half of it")]
#[path = "../src/vm/plugin/wire.rs"]
mod wire;

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, Once, OnceLock, PoisonError};
use std::{io, slice};

use block::Block;
use qemu::{CoreApi, Cpu, Handle, Info, InspectionApi, PluginId, Translation};
use wire::{Hello, Report, Setup};

static SETTINGS: OnceLock<Settings> = OnceLock::new();
/// The recording has started, and has not yet stopped.
static IS_RECORDING: AtomicBool = AtomicBool::new(false);

struct Settings {
    qemu: &'static CoreApi,
    /// As in `qemu-system-TARGET`.
    target: Vec<u8>,
    max_cpus: usize,
}

/// Called by QEMU, with the arguments `socket=PATH` and `period=INSTRUCTIONS`.
///
/// # Safety
///
/// `info` names the target by a C string, and `arguments` holds `count` C strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qemu_plugin_install(
    id: PluginId,
    info: &Info,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    // SAFETY: as the caller promises.
    let (target, arguments): (_, Vec<_>) = unsafe {
        let text = |&pointer| CStr::from_ptr(pointer).to_bytes();
        let given = if count > 0 { slice::from_raw_parts(arguments, count as usize) } else { &[] };
        (text(&info.target), given.iter().map(text).collect())
    };
    let installed = install(id, info, target, &arguments);
    installed.inspect_err(|why| eprintln!("kernray's plugin: {why}")).is_err().into()
}

fn install(id: PluginId, info: &Info, target: &[u8], arguments: &[&[u8]]) -> io::Result<()> {
    let value = |key: &str| arguments.iter().find_map(|it| it.strip_prefix(key.as_bytes()));
    let period = value("period=").and_then(|text| str::from_utf8(text).ok()?.parse().ok());
    let (Some(socket), Some(period @ 1..)) = (value("socket="), period) else {
        return Err(io::Error::other("it needs a socket and a period"));
    };
    let qemu = CoreApi::get().filter(|_| events::subscribe(id, info.version).is_some());
    let qemu = qemu.ok_or(io::Error::other("this QEMU lacks functions that it needs"))?;
    let max_cpus = info.max_cpus.max(1) as usize;
    SETTINGS.get_or_init(|| Settings { qemu, target: target.into(), max_cpus });
    sampling::prepare(qemu, period);
    let hello = Hello { target: target.into(), has_stacks: InspectionApi::get().is_some() };
    socket::connect(OsStr::from_bytes(socket).as_ref(), &hello)
}

extern "C" fn init_cpu(cpu: Cpu, _: usize) {
    cpus::init();
    sampling::init_cpu(cpu);
}

extern "C" fn translate(handle: Handle, _: usize) {
    static SETUP: OnceLock<Setup> = OnceLock::new();
    let Some(settings) = SETTINGS.get() else { return };
    let setup = SETUP.get_or_init(|| begin(settings));
    // SAFETY: it is dropped as this callback returns.
    let translation = &unsafe { Translation::new(settings.qemu, handle) };
    let code = if setup.sends_code { translation.surroundings() } else { Vec::new() };
    let Some(block) = Block::of(translation.addresses(), code, settings.max_cpus) else { return };
    // Following comes first, as it may start or stop the recording before the block counts.
    follow::instrument(translation, block);
    sampling::instrument(translation, block);
    counting::instrument(translation, block, settings.max_cpus);
    redo::instrument(translation, block);
}

/// Runs on a CPU's thread, before the guest's first instruction.
fn begin(settings: &'static Settings) -> Setup {
    let mut setup = Setup::default();
    socket::with_channel(|channel| channel.receive().map(|asked| setup = asked));
    let following = setup.following;
    cpus::prepare();
    IS_RECORDING.store(following.is_none_or(|it| it.start_call == 0), Relaxed);
    let shows = following.map(|following| follow::prepare(settings, following));
    socket::send(&Report::Started { shows: shows.unwrap_or_default() });
    if InspectionApi::get().is_none() {
        counting::report_regularly();
    }
    setup
}

fn start_recording() {
    counting::forget();
    IS_RECORDING.store(true, Relaxed);
    socket::send(&Report::Opened);
}

fn finish(is_stopped: bool) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        if IS_RECORDING.swap(false, Relaxed) {
            counting::report();
        }
        socket::send(&Report::Finished { is_stopped, measured: follow::take_measured() });
        socket::close();
    });
}

extern "C" fn exit(_: usize) {
    finish(false);
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
