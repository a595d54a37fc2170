//! The tracer: a second process of this program, which alone stops a VMM's threads and writes to
//! its memory.
//!
//! It holds one thread at a time, and for at most [`MAX_HOLD`]. So whether the recorder is slow,
//! stopped or killed, the guest runs on. When the recorder is gone, the tracer restores the run
//! pages and ends.

mod hold;
mod message;
mod server;
mod sync_regs;

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::thread;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

pub use self::message::{Reply, Request, Status};
pub use self::server::run_if_requested;
use crate::process::helper;
use crate::vm::{Error, Result};

pub const ARGUMENT: &str = "--be-tracer";
const MAX_HOLD: Duration = Duration::from_millis(100);
/// A thread that sleeps uninterruptibly keeps the tracer for longer. That ends by itself then.
const TIME_TO_RESTORE: Duration = Duration::from_secs(10);

/// Dropping it has it restore the run pages, and end.
pub struct TracerProcess {
    process: Child,
    socket: UnixStream,
}

pub struct Tracer<'a> {
    pub process: TracerProcess,
    /// A thread may take any time to stop. When this says so, a wait ends in [`Error::Interrupted`].
    pub is_over: &'a dyn Fn() -> bool,
}

impl TracerProcess {
    pub fn start() -> Result<Self> {
        let start = || {
            let (socket, theirs) = UnixStream::pair()?;
            socket.set_read_timeout(Some(MAX_HOLD))?;
            let process = helper::command(ARGUMENT).stdin(OwnedFd::from(theirs)).spawn()?;
            Ok(Self { process, socket })
        };
        start().map_err(Error::Tracer)
    }
}

impl Tracer<'_> {
    /// Each is to be followed by [`Self::release`].
    pub fn ask(&mut self, request: &Request) -> Result<Reply> {
        let reply = Reply::decode(&self.exchange(&request.encode())?);
        if reply.status != Status::Staged {
            return Ok(reply);
        }
        self.release()?;
        Err(Error::Unsupported(format!(
            "process {} keeps values of its own in kvm_run.s.regs, which sampling would overwrite; \
             use --gdb, or have it ask for those registers in kvm_valid_regs",
            request.pid
        )))
    }

    /// Returns for how long the thread stood still.
    pub fn release(&mut self) -> Result<Duration> {
        self.exchange(&[0]).map(u64::from_ne_bytes).map(Duration::from_nanos)
    }

    fn exchange<const N: usize>(&mut self, message: &[u8]) -> Result<[u8; N]> {
        let socket = &mut self.process.socket;
        socket.write_all(message).map_err(Error::Tracer)?;
        loop {
            match receive(socket).map_err(Error::Tracer)? {
                Some(reply) => return Ok(reply),
                None if (self.is_over)() => return Err(Error::Interrupted),
                None => {}
            }
        }
    }
}

impl Drop for TracerProcess {
    fn drop(&mut self) {
        self.socket.shutdown(Shutdown::Both).ok();
        let start = Instant::now();
        while matches!(self.process.try_wait(), Ok(None)) && start.elapsed() < TIME_TO_RESTORE {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Reply {
    /// A thread that waits for a CPU may not have got back in since it was last held.
    pub fn was_in_guest(&self) -> bool {
        self.thread.was_in_guest() || self.thread.is_about_to_run() && self.page.was_interrupted()
    }
}

pub fn is_still_held(stopped_at: Duration) -> bool {
    now().saturating_sub(stopped_at) < MAX_HOLD
}

/// `None` if no message came within [`MAX_HOLD`]. One is too small to arrive in parts.
fn receive<const N: usize>(mut socket: &UnixStream) -> io::Result<Option<[u8; N]>> {
    let mut message = [0; N];
    match socket.read_exact(&mut message) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(|()| Some(message)),
    }
}

/// On a clock that both processes can compare.
fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}
