//! Run control through a GDB stub: interrupting, querying, resuming and detaching.

use std::time::{Duration, Instant};

use super::connection::{Connection, bad_reply};
use super::packet::{from_hex, to_hex};
use crate::vm::{Error, Result};

pub const SIGINT: u8 = 2;
pub const SIGTRAP: u8 = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    /// By us, or by something that will not resume it.
    Stopped,
    /// By somebody at QEMU's monitor, who will resume it.
    PausedByUser,
}

/// What came of stopping the machine.
pub enum Pause {
    /// With the replies to the requests.
    Stopped(Vec<Vec<u8>>),
    /// It had stopped by itself, with this signal.
    Signal(u8),
    PausedByUser,
}

impl Pause {
    pub fn is_signal(&self) -> bool {
        matches!(self, Self::Signal(_))
    }
}

/// Dropping it leaves the machine running.
pub struct Stub {
    pub connection: Connection,
    /// QEMU allows pipelined requests, where the protocol promises only one at a time.
    pub is_qemu: bool,
    /// The process id, if the stub uses the multiprocess extension.
    pub process: Option<String>,
    /// The request that resumes every CPU.
    pub resume: &'static str,
    state: State,
}

impl Stub {
    /// A stub stops its machine when a debugger connects.
    pub fn new(connection: Connection) -> Self {
        Self { connection, is_qemu: false, process: None, resume: "c", state: State::Stopped }
    }

    pub fn ask(&mut self, request: &str) -> Result<Vec<u8>> {
        self.connection.queue(request);
        self.reply(request)
    }

    pub fn ask_all(&mut self, requests: &[impl AsRef<str>]) -> Result<Vec<Vec<u8>>> {
        let requests = || requests.iter().map(AsRef::as_ref);
        if !self.is_qemu {
            return requests().map(|request| self.ask(request)).collect();
        }
        requests().for_each(|request| self.connection.queue(request));
        requests().map(|request| self.reply(request)).collect()
    }

    fn reply(&mut self, request: &str) -> Result<Vec<u8>> {
        let is_reply = |packet: &[u8]| signal(packet).is_none() && !is_output(packet);
        fail_if_fatal(self.connection.reply(request, is_reply)?)
    }

    /// Runs a command of QEMU's monitor.
    pub fn monitor(&mut self, command: &str) -> Result<String> {
        const MAX_LINES: usize = 1000;
        self.connection.queue(&format!("qRcmd,{}", to_hex(command)));
        let mut text = Vec::new();
        for _ in 0..MAX_LINES {
            let packet = self.connection.reply("qRcmd", |_| true)?;
            if !is_output(&packet) {
                return Ok(String::from_utf8_lossy(&text).into());
            }
            text.extend(from_hex(&packet[1..]).unwrap_or_default());
        }
        Err(bad_reply("qRcmd", &text))
    }

    pub fn resume(&mut self) -> Result<()> {
        self.connection.queue(self.resume);
        self.state = State::Running;
        self.connection.flush()
    }

    /// Has the one CPU, or else a thread, run one instruction.
    pub fn step(&mut self, thread: Option<&str>) -> Result<()> {
        let request = match thread {
            Some(thread) => format!("vCont;s:{thread}"),
            None => self.resume.replace('c', "s"),
        };
        self.connection.queue(&request);
        let reply = fail_if_fatal(self.connection.reply(&request, |packet| !is_output(packet))?)?;
        signal(&reply).map(drop).ok_or_else(|| bad_reply(&request, &reply))
    }

    /// Says that the machine is not ours to resume.
    pub fn leave_paused(&mut self) {
        self.state = State::PausedByUser;
    }

    /// Waits up to `deadline` for the machine to stop by itself, and returns the signal if it does.
    pub fn wait(&mut self, deadline: Instant) -> Result<Option<u8>> {
        let Some(packet) = self.connection.receive_by(deadline)?.map(fail_if_fatal).transpose()?
        else {
            return Ok(None);
        };
        if is_output(&packet) {
            self.connection.acknowledge();
            return Ok(None);
        }
        self.state = State::Stopped;
        signal(&packet).map(Some).ok_or_else(|| bad_reply("c", &packet))
    }

    /// Stops the machine and asks it `requests`, of which there is at least one.
    pub fn pause(&mut self, requests: &[String]) -> Result<Pause> {
        const REQUEST: &str = "an interrupt";
        if std::mem::replace(&mut self.state, State::Stopped) == State::Stopped {
            return self.ask_all(requests).map(Pause::Stopped);
        }
        self.connection.queue_interrupt();
        if !self.is_qemu {
            let packet =
                fail_if_fatal(self.connection.reply(REQUEST, |packet| !is_output(packet))?)?;
            let signal = signal(&packet).ok_or_else(|| bad_reply(REQUEST, &packet))?;
            // Stubs differ in the signal that they give for an interrupt.
            let has = |reason: &[u8]| memchr::memmem::find(&packet, reason).is_some();
            let is_ours = !has(b"break:") && !has(b"watch:");
            return if is_ours {
                self.ask_all(requests).map(Pause::Stopped)
            } else {
                Ok(Pause::Signal(signal))
            };
        }
        // QEMU reports a stop only if the machine was running.
        requests.iter().for_each(|request| self.connection.queue(request));
        let signal =
            signal(&fail_if_fatal(self.connection.reply(REQUEST, |packet| !is_output(packet))?)?);
        let remaining = requests.iter().skip(signal.is_none().into());
        let replies = remaining.map(|request| self.reply(request)).collect::<Result<_>>()?;
        match signal {
            Some(SIGINT) => Ok(Pause::Stopped(replies)),
            Some(signal) => Ok(Pause::Signal(signal)),
            None => {
                self.leave_paused();
                Ok(Pause::PausedByUser)
            }
        }
    }

    /// Behind OpenOCD and probe-rs, `D` leaves a target stopped, while every stub lets a running
    /// one run on when the connection closes. So `D` is only for QEMU, and as the last resort.
    fn detach(&mut self) -> Result<()> {
        self.connection.timeout = Duration::from_secs(1);
        match self.state {
            State::PausedByUser => return Ok(()),
            State::Running if self.is_qemu => return Ok(()),
            State::Stopped if self.is_qemu => {}
            State::Running | State::Stopped => {
                if self.state == State::Stopped {
                    self.resume()?;
                }
                if self.keeps_running() {
                    return Ok(());
                }
            }
        }
        // Sent even to a stalled stub, which will read it when it recovers.
        let request = self.process.as_ref().map_or("D".into(), |process| format!("D;{process}"));
        self.connection.queue(&request);
        if self.connection.reply("D", |packet| matches!(packet, b"OK" | b""))?.is_empty() {
            self.connection.queue(self.resume);
        } else if !self.is_qemu {
            self.connection.acknowledge();
        }
        self.connection.flush()
    }

    /// Waiting also takes in the stub's acknowledgement: unread, it would make the close a reset.
    fn keeps_running(&mut self) -> bool {
        let deadline = Instant::now() + Duration::from_millis(200);
        while Instant::now() < deadline {
            if !matches!(self.wait(deadline), Ok(None)) {
                return false;
            }
        }
        true
    }
}

impl Drop for Stub {
    fn drop(&mut self) {
        self.detach().ok();
    }
}

/// The signal in a stop reply.
pub fn signal(packet: &[u8]) -> Option<u8> {
    let digits = packet.strip_prefix(b"T").or(packet.strip_prefix(b"S"))?.get(..2)?;
    from_hex(digits)?.pop()
}

/// Text for the debugger's console.
fn is_output(packet: &[u8]) -> bool {
    packet.starts_with(b"O") && packet != b"OK"
}

/// Fails on the packets that may come at any time and end the session.
fn fail_if_fatal(packet: Vec<u8>) -> Result<Vec<u8>> {
    match packet[..] {
        [b'W' | b'X', digit, ..] if digit.is_ascii_hexdigit() => Err(Error::Disconnected),
        [b'F', b'a'..=b'z', ..] => Err(Error::Unsupported(
            "the guest wants the debugger to do its semihosting; \
                 start QEMU with `-semihosting-config target=native`"
                .into(),
        )),
        _ => Ok(packet),
    }
}
