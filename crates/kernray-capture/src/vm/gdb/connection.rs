//! A connection to a stub, with a time-out on every wait.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::packet::{self, Decoder};
use crate::tcp;
use crate::vm::{Error, Result};

pub const TIMEOUT: Duration = Duration::from_secs(5);
const INTERRUPT: u8 = 3;

pub struct Connection {
    socket: File,
    decoder: Decoder,
    pending: Vec<u8>,
    /// An acknowledgement goes out with the next request, which saves a write. A stray one would
    /// stop QEMU, which takes any byte for an interrupt while the guest runs.
    is_ack_owed: bool,
    /// Until `QStartNoAckMode`.
    pub uses_acks: bool,
    pub timeout: Duration,
}

impl Connection {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        let (socket, decoder, pending) = (socket.into().into(), Decoder::default(), Vec::new());
        Self { socket, decoder, pending, is_ack_owed: false, uses_acks: true, timeout: TIMEOUT }
    }

    /// `address` is `HOST:PORT`, `:PORT` for this machine, or the path of a socket.
    pub fn connect(address: &str) -> Result<Self> {
        let connection = match tcp::address(address) {
            Some(address) => tcp::connect(&address).map(Self::new),
            None if Path::new(address).exists() => UnixStream::connect(address).map(Self::new),
            None => {
                let advice = "give --gdb a socket's path, or HOST:PORT such as localhost:1234";
                return Err(Error::Usage(format!("{address}: no such socket; {advice}")));
            }
        };
        connection.map_err(|source| Error::Connect { address: address.into(), source })
    }

    pub fn queue(&mut self, request: &str) {
        self.acknowledge();
        packet::frame(request, &mut self.pending);
    }

    pub fn queue_interrupt(&mut self) {
        self.acknowledge();
        self.pending.push(INTERRUPT);
    }

    /// Queues the acknowledgement of the last packet, unless that is done.
    pub fn acknowledge(&mut self) {
        if std::mem::take(&mut self.is_ack_owed) {
            self.pending.push(b'+');
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        let written = self.socket.write_all(&self.pending);
        self.pending.clear();
        written.map_err(|_| Error::Disconnected)
    }

    /// The next packet, if it is complete by then. A signal may cut the wait short.
    pub fn receive_by(&mut self, deadline: Instant) -> Result<Option<Vec<u8>>> {
        self.flush()?;
        let mut is_late = false;
        loop {
            let packet = self.decoder.next().map_err(|bytes| bad_reply("a request", &bytes))?;
            if packet.is_some() || is_late {
                self.is_ack_owed |= packet.is_some() && self.uses_acks;
                return Ok(packet);
            }
            let left = deadline.saturating_duration_since(Instant::now());
            is_late = !self.read_within(left)? || left.is_zero();
        }
    }

    /// The next packet that is `wanted`, as the reply to `request`.
    pub fn reply(&mut self, request: &str, wanted: impl Fn(&[u8]) -> bool) -> Result<Vec<u8>> {
        // Waiting in slices leaves out the time for which we were suspended ourselves.
        const SLICE: Duration = Duration::from_millis(250);
        let (mut waited, mut unwanted) = (Duration::ZERO, None);
        while waited < self.timeout {
            let start = Instant::now();
            match self.receive_by(start + SLICE)? {
                Some(packet) if wanted(&packet) => return Ok(packet),
                Some(packet) => {
                    unwanted = Some(packet);
                    self.acknowledge();
                }
                None => {}
            }
            waited += start.elapsed().min(SLICE);
        }
        let noise = Some(&self.decoder.noise).filter(|noise| !noise.is_empty());
        Err(match unwanted.as_ref().or(noise) {
            Some(reply) => bad_reply(request, reply),
            None => Error::Stalled { request: request.into(), seconds: self.timeout.as_secs() },
        })
    }

    /// Whether anything came. A socket's own time-out would be rounded to the scheduler's tick.
    fn read_within(&mut self, time: Duration) -> Result<bool> {
        let mut waiting = [PollFd::new(&self.socket, PollFlags::IN)];
        if poll(&mut waiting, Timespec::try_from(time).ok().as_ref()) != Ok(1) {
            return Ok(false);
        }
        let mut buffer = [0; 8192];
        match self.socket.read(&mut buffer) {
            Ok(len @ 1..) => self.decoder.push(&buffer[..len]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            _ => return Err(Error::Disconnected),
        }
        Ok(true)
    }
}

pub fn bad_reply(request: &str, reply: &[u8]) -> Error {
    let reply = format!("\"{}\"", reply[..reply.len().min(60)].escape_ascii());
    Error::BadReply { request: request.into(), reply }
}
