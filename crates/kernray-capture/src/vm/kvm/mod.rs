//! The KVM method: samples any VMM's guest from its host, one vCPU at a time.
//!
//! Asked through a vCPU's [`run_page`], KVM stores the guest's registers there whenever `KVM_RUN`
//! returns. The [`tracer`] makes it return, and holds the thread while the guest's stack is read
//! from its [`ram`] in the VMM's memory.

mod guest;
mod idle;
mod memory;
mod output;
mod prefetch;
mod process;
mod ram;
mod run_page;
mod sampler;
mod stop;
mod thread;
mod tracer;
mod vcpus;
mod vmm;
mod vmm_stack;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use kernray_files::raise_open_limit;
use kernray_symbols::live::GuestFiles;
use rustix::fs::{Access, access};
use rustix::process::{PTracer, getpid, set_ptracer};

pub use self::process::Mapping;
pub use self::ram::{Context, Doubt, Host, Ram};
pub use self::run_page::RunPage;
use self::tracer::TracerProcess;
pub use self::tracer::run_if_requested;
pub use self::vmm::Vmm;
use super::{End, Error, Outcome, Qemu, QemuCommand, Result, Settings};
use crate::linux::procfs;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// From the end of a VMM to that of a script around it.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
/// Some VMMs wait to be given a guest, so there is no limit; the user is told after so long.
const USUAL_STARTUP: Duration = Duration::from_secs(10);

/// Samples guests that run already, and leaves them running.
pub fn attach(guests: Vec<(Vmm, GuestFiles)>, settings: Settings) -> Result<Outcome> {
    // Each vCPU and each library of a VMM is an open file.
    raise_open_limit();
    sampler::run(TracerProcess::start()?, guests, settings)
}

/// Starts a VMM with its command line as it is, and samples its guest. It is gone when this returns.
pub fn launch(command: &QemuCommand, files: GuestFiles, settings: Settings) -> Result<Outcome> {
    let tracer = TracerProcess::start()?;
    let mut child = command.start_with(allow_tracing)?;
    let vmm = await_guest(&mut child, command, &settings)?;
    raise_open_limit();
    let outcome = sampler::run(tracer, vec![(vmm, files)], settings)?;
    let status = matches!(outcome.end, End::GuestEnded).then(|| child.exit_within(EXIT_TIMEOUT));
    Ok(Outcome { end: status.flatten().map_or(outcome.end, End::Exited), ..outcome })
}

/// Whether this is the best method for a command line of QEMU's. Given a second accelerator, QEMU
/// takes that where it may not use KVM.
pub fn suits(command: &QemuCommand) -> bool {
    let is_confidential =
        |word: &OsString| vmm::confidential_option(&word.to_string_lossy()).is_some();
    command.accelerator().as_deref() == Some("kvm")
        && !command.arguments.iter().any(is_confidential)
        && access("/dev/kvm", Access::READ_OK | Access::WRITE_OK).is_ok()
        && procfs::setting("yama/ptrace_scope").is_none_or(|scope| match scope {
            // The leave that `allow_tracing` gives does not pass to a wrapper script's children.
            1 if command.name().starts_with("qemu-") => true,
            1 | 2 => rustix::process::geteuid().is_root(),
            _ => scope < 1,
        })
}

/// Yama lets only ancestors trace a process, and the tracer is the VMM's sibling.
fn allow_tracing(command: &mut Command) {
    let us = PTracer::ProcessID(getpid());
    // SAFETY: between fork and exec this makes only one system call. Without Yama, that fails.
    unsafe { command.pre_exec(move || set_ptracer(us).or(Ok(()))) };
}

/// The VMM may be behind a wrapper script.
fn await_guest(child: &mut Qemu, command: &QemuCommand, settings: &Settings) -> Result<Vmm> {
    let (start, program, mut has_told) = (Instant::now(), command.name(), false);
    loop {
        if let Some(pid) = child.processes().into_iter().find(|&pid| Vmm::may_have_guest(pid)) {
            match Vmm::open(pid) {
                // It has ended meanwhile.
                Err(Error::Usage(_)) => {}
                result => return result,
            }
        }
        if let Some(status) = child.exit_within(POLL_INTERVAL) {
            return Err(Error::NoKvmGuest { program, status });
        }
        match settings.limits.reached(start) {
            Some(End::TimeUp) if has_told => {
                return Err(Error::Unsupported(format!(
                    "{program} started no KVM guest; for an emulated one, use `--method gdb`"
                )));
            }
            Some(End::Interrupted) => return Err(Error::Interrupted),
            _ => {}
        }
        if start.elapsed() >= USUAL_STARTUP && !std::mem::replace(&mut has_told, true) {
            (settings.tell)(&format!("waiting for {program} to start a KVM guest"));
        }
    }
}
