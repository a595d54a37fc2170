//! kernray's plugin for QEMU's emulator. It is never linked into the program: `build.rs` makes a
//! shared library of it, which the program carries as bytes.
//!
//! The plugin only counts instructions and answers questions. Unwinding and writing are done by
//! kernray, at the other end of a socket.

mod block;
mod counting;
mod events;
mod qemu;
mod sampling;
mod socket;
mod version;
#[allow(dead_code, reason = "each end uses half of it")]
#[path = "../src/vm/plugin/wire.rs"]
mod wire;

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering;
use std::{io, slice};

use counting::Counts;
use qemu::{CoreApi, Info, InspectionApi, PluginId};
use sampling::Sampler;
use wire::Hello;

/// Called by QEMU, with the arguments `socket=PATH`, `period=INSTRUCTIONS` and `code=true|false`.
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
    let installed = install(id, info.version, target, &arguments);
    installed.inspect_err(|why| eprintln!("kernray's plugin: {why}")).is_err().into()
}

fn install(id: PluginId, version: c_int, target: &[u8], arguments: &[&[u8]]) -> io::Result<()> {
    let value = |key: &str| arguments.iter().find_map(|it| it.strip_prefix(key.as_bytes()));
    let period = value("period=").and_then(|text| str::from_utf8(text).ok()?.parse().ok());
    let (Some(socket), Some(period @ 1..)) = (value("socket="), period) else {
        return Err(io::Error::other("it needs a socket and a period"));
    };
    counting::SENDS_CODE.store(value("code=") == Some(b"true"), Ordering::Relaxed);
    let subscribed = CoreApi::get().and_then(|core| match InspectionApi::get() {
        Some(inspection) => {
            Sampler::prepare(core, inspection, period);
            events::subscribe::<Sampler>(id, version)
        }
        None => events::subscribe::<Counts>(id, version),
    });
    subscribed.ok_or(io::Error::other("this QEMU lacks functions that it needs"))?;
    let hello = Hello { target: target.into(), has_stacks: InspectionApi::get().is_some() };
    socket::connect(OsStr::from_bytes(socket).as_ref(), &hello)
}
