//! Samples a virtual machine from outside.
//!
//! A method, such as [`gdb`], catches a CPU now and then and hands it to the recorder with a
//! way to read memory. The recorder finds out which of the [`GuestFiles`] is running, unwinds
//! the stack and writes the `.kray` stream.

mod cpu;
mod error;
pub mod gdb;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod kvm;
#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
#[path = "no_kvm.rs"]
pub mod kvm;
mod panic;
pub mod plugin;
mod qemu;
mod recorder;
mod schedule;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use kernray_symbols::live::GuestFiles;

pub use self::cpu::Cpu;
pub use self::error::{Error, Result};
pub use self::qemu::QemuCommand;
use self::qemu::{PrivateSocket, Qemu};
pub use self::recorder::Recorder;

/// What every method is given.
pub struct Session<'a> {
    pub guest: GuestFiles,
    /// Takes the stream, in whole frames, at least a few times a second.
    pub out: Box<dyn Write + Send + 'a>,
    pub limits: Limits<'a>,
    /// Shows the user a note at once, such as that of a panic. The stream holds it too.
    pub tell: &'a (dyn Fn(&str) + Sync),
}

/// What is given for any number of guests, besides their files.
pub struct Settings<'a> {
    /// These three are as in a [`Session`].
    pub out: Box<dyn Write + Send + 'a>,
    pub limits: Limits<'a>,
    pub tell: &'a (dyn Fn(&str) + Sync),
    /// Where to keep copies of the VMMs' programs.
    pub cache: Option<PathBuf>,
}

impl<'a> Settings<'a> {
    pub fn session(self, guest: GuestFiles) -> Session<'a> {
        Session { guest, out: self.out, limits: self.limits, tell: self.tell }
    }
}

/// How often to sample, and when to stop.
#[derive(Clone, Copy)]
pub struct Limits<'a> {
    /// Samples a second, for each CPU.
    pub frequency: u32,
    pub duration: Option<Duration>,
    /// Set by a signal handler or another thread.
    pub interrupted: &'a AtomicBool,
}

impl Limits<'_> {
    fn period(&self) -> Duration {
        Duration::from_secs(1) / self.frequency.max(1)
    }

    /// Why a run that began at `start` should end now, if it should.
    fn reached(&self, start: Instant) -> Option<End> {
        if self.interrupted.load(Ordering::Relaxed) {
            return Some(End::Interrupted);
        }
        self.duration.filter(|&duration| start.elapsed() >= duration).map(|_| End::TimeUp)
    }
}

/// Why sampling ended.
#[derive(Debug)]
pub enum End {
    TimeUp,
    Interrupted,
    /// The guest came to the call at which the recording was to stop.
    Stopped,
    /// The VMM, which we had started, ended by itself.
    Exited(ExitStatus),
    /// The machine that we had attached to is gone, or no longer runs.
    GuestEnded,
    /// The samples up to here are written.
    Failed(Error),
}

/// The result of a run that got as far as sampling.
#[derive(Debug)]
pub struct Outcome {
    pub end: End,
    pub samples: u64,
    /// How many the plugin counted; 0 for another method.
    pub instructions: u64,
    pub elapsed: Duration,
    /// `None` if the method does not stop the guest.
    pub pauses: Option<Pauses>,
}

/// For how long samples stopped the guest, from each interrupt to its resumption.
#[derive(Clone, Copy, Debug)]
pub struct Pauses {
    pub median: Duration,
    /// Of the run's time.
    pub percent: f64,
}
