//! A machine behind a GDB stub: stopping it, asking it, and letting it go again.

use std::time::{Duration, Instant};

use super::link::{Link, nonsense};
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
    Held,
}

/// What came of stopping the machine.
pub enum Pause {
    /// With the answers to the requests.
    Stopped(Vec<Vec<u8>>),
    /// It had stopped by itself, with this signal.
    Signal(u8),
    Held,
}

/// Dropping it leaves the machine running.
pub struct Stub {
    pub link: Link,
    /// QEMU takes many requests at once, where the protocol promises one at a time.
    pub is_qemu: bool,
    /// The stub's name for the process, if it deals in several.
    pub process: Option<String>,
    state: State,
}

impl Stub {
    /// A stub stops its machine when a debugger connects.
    pub fn new(link: Link) -> Self {
        Self { link, is_qemu: false, process: None, state: State::Stopped }
    }

    pub fn ask(&mut self, request: &str) -> Result<Vec<u8>> {
        self.link.queue(request);
        self.answer(request)
    }

    pub fn ask_all(&mut self, requests: &[impl AsRef<str>]) -> Result<Vec<Vec<u8>>> {
        let requests = || requests.iter().map(AsRef::as_ref);
        if !self.is_qemu {
            return requests().map(|request| self.ask(request)).collect();
        }
        requests().for_each(|request| self.link.queue(request));
        requests().map(|request| self.answer(request)).collect()
    }

    fn answer(&mut self, request: &str) -> Result<Vec<u8>> {
        let is_answer = |packet: &[u8]| signal(packet).is_none() && !is_output(packet);
        checked(self.link.answer(request, is_answer)?)
    }

    /// Runs a command of QEMU's monitor.
    pub fn monitor(&mut self, command: &str) -> Result<String> {
        const MOST_LINES: usize = 1000;
        self.link.queue(&format!("qRcmd,{}", to_hex(command)));
        let mut text = Vec::new();
        for _ in 0..MOST_LINES {
            let packet = self.link.answer("qRcmd", |_| true)?;
            if !is_output(&packet) {
                return Ok(String::from_utf8_lossy(&text).into());
            }
            text.extend(from_hex(&packet[1..]).unwrap_or_default());
        }
        Err(nonsense("qRcmd", &text))
    }

    pub fn resume(&mut self) -> Result<()> {
        self.link.queue("c");
        self.state = State::Running;
        self.link.flush()
    }

    /// Says that the machine is not ours to resume.
    pub fn hold(&mut self) {
        self.state = State::Held;
    }

    /// Waits up to `deadline` for the machine to stop by itself, and returns the signal if it does.
    pub fn wait(&mut self, deadline: Instant) -> Result<Option<u8>> {
        let Some(packet) = self.link.receive_by(deadline)?.map(checked).transpose()? else {
            return Ok(None);
        };
        if is_output(&packet) {
            self.link.acknowledge();
            return Ok(None);
        }
        self.state = State::Stopped;
        signal(&packet).map(Some).ok_or_else(|| nonsense("c", &packet))
    }

    /// Stops the machine and asks it `requests`, of which there is at least one.
    pub fn pause(&mut self, requests: &[String]) -> Result<Pause> {
        const REQUEST: &str = "an interrupt";
        self.state = State::Stopped;
        self.link.queue_interrupt();
        if !self.is_qemu {
            let packet = checked(self.link.answer(REQUEST, |packet| !is_output(packet))?)?;
            let signal = signal(&packet).ok_or_else(|| nonsense(REQUEST, &packet))?;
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
        requests.iter().for_each(|request| self.link.queue(request));
        let signal = signal(&checked(self.link.answer(REQUEST, |packet| !is_output(packet))?)?);
        let unanswered = requests.iter().skip(signal.is_none().into());
        let answers = unanswered.map(|request| self.answer(request)).collect::<Result<_>>()?;
        match signal {
            Some(SIGINT) => Ok(Pause::Stopped(answers)),
            Some(signal) => Ok(Pause::Signal(signal)),
            None => {
                self.hold();
                Ok(Pause::Held)
            }
        }
    }

    fn detach(&mut self) -> Result<()> {
        self.link.patience = Duration::from_secs(1);
        match self.state {
            State::Held => return Ok(()),
            State::Running if self.is_qemu => return Ok(()),
            State::Running => {
                self.link.queue_interrupt();
                self.link.answer("an interrupt", |packet| signal(packet).is_some()).ok();
            }
            State::Stopped => {}
        }
        // It is sent even to a stub that has stalled, which will find it when it wakes.
        let request = self.process.as_ref().map_or("D".into(), |process| format!("D;{process}"));
        self.link.queue(&request);
        if self.link.answer("D", |packet| matches!(packet, b"OK" | b""))?.is_empty() {
            self.link.queue("c");
        } else if !self.is_qemu {
            self.link.acknowledge();
        }
        self.link.flush()
    }
}

impl Drop for Stub {
    fn drop(&mut self) {
        self.detach().ok();
    }
}

/// The signal in a report that the machine has stopped.
pub fn signal(packet: &[u8]) -> Option<u8> {
    let digits = packet.strip_prefix(b"T").or(packet.strip_prefix(b"S"))?.get(..2)?;
    from_hex(digits)?.pop()
}

/// Text for the debugger's console.
fn is_output(packet: &[u8]) -> bool {
    packet.starts_with(b"O") && packet != b"OK"
}

/// Fails on the packets that may come at any time and end the conversation.
fn checked(packet: Vec<u8>) -> Result<Vec<u8>> {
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
