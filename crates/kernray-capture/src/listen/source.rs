//! Where a target's bytes come from: a serial port, a socket, a FIFO or a file.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Seek};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::termios::{self, ControlModes, InputModes, OptionalActions, Termios};

use crate::tcp;

pub const DEFAULT_BAUD: u32 = 115_200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Stdin,
    Path(PathBuf),
    Tcp(String),
}

#[derive(Clone, Debug)]
pub struct Source {
    pub address: Address,
    /// For a serial port.
    pub baud: Option<u32>,
    /// Wait for it to appear, to grow, or to come back.
    pub follow: bool,
}

pub struct Channel {
    file: File,
    /// A serial port's settings as they were found.
    settings: Option<Termios>,
}

pub(super) enum ReadResult {
    Bytes(usize),
    Nothing,
    End,
}

impl Address {
    pub fn parse(word: &Path) -> Self {
        match word.to_str().and_then(tcp::address) {
            Some(address) => Self::Tcp(address),
            None if word == Path::new("-") => Self::Stdin,
            None => Self::Path(word.into()),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Stdin => f.write_str("standard input"),
            Self::Path(path) => path.display().fmt(f),
            Self::Tcp(address) => f.write_str(address),
        }
    }
}

impl Source {
    pub fn open(&self) -> io::Result<Channel> {
        let descriptor: OwnedFd = match &self.address {
            Address::Stdin => io::stdin().as_fd().try_clone_to_owned()?,
            Address::Tcp(address) => tcp::connect(address)?.into(),
            Address::Path(path) => match fs::metadata(path)?.file_type() {
                kind if kind.is_socket() => UnixStream::connect(path)?.into(),
                kind if kind.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
                // Otherwise a FIFO would wait here for its writer, and a port for its carrier.
                _ => {
                    let flags =
                        OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
                    rustix::fs::open(path, flags, Mode::empty())?
                }
            },
        };
        let file = File::from(descriptor);
        let baud = self.baud.unwrap_or(DEFAULT_BAUD);
        let settings = file.is_terminal().then(|| make_raw(&file, baud)).transpose()?;
        Ok(Channel { file, settings })
    }

    /// Whether to wait for a channel that has ended. A USB port goes away whenever its board is
    /// reset, but a pseudo-terminal's name may be reused by another program.
    pub(super) fn reconnects(&self, channel: &Channel) -> bool {
        match &self.address {
            Address::Stdin => false,
            Address::Path(path) if channel.is_port() => !is_pseudo_terminal(path),
            _ => self.follow,
        }
    }

    /// Whether it is still the file that `channel` has read, neither replaced nor truncated.
    pub(super) fn is_same_file(&self, channel: &Channel) -> bool {
        let Address::Path(path) = &self.address else { return false };
        let (Ok(open), Ok(read)) = (channel.file.metadata(), (&channel.file).stream_position())
        else {
            return false;
        };
        let is_same = |now: fs::Metadata| now.ino() == open.ino() && now.len() >= read;
        open.is_file() && fs::metadata(path).ok().is_none_or(is_same)
    }
}

impl Channel {
    pub fn is_port(&self) -> bool {
        self.settings.is_some()
    }

    pub(super) fn is_fifo(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo())
    }

    pub(super) fn read(&mut self, buffer: &mut [u8], wait: Duration) -> io::Result<ReadResult> {
        let timeout = Timespec::try_from(wait).map_err(io::Error::other)?;
        match poll(&mut [PollFd::new(&self.file, PollFlags::IN)], Some(&timeout)) {
            Ok(0) | Err(rustix::io::Errno::INTR) => return Ok(ReadResult::Nothing),
            ready => ready?,
        };
        match self.file.read(buffer) {
            Ok(0) => Ok(ReadResult::End),
            Ok(length) => Ok(ReadResult::Bytes(length)),
            Err(error) => match error.kind() {
                io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted => Ok(ReadResult::Nothing),
                io::ErrorKind::ConnectionReset => Ok(ReadResult::End),
                // A port that is unplugged or hung up fails in many ways.
                _ if self.is_port() => Ok(ReadResult::End),
                _ => Err(error),
            },
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        if let Some(settings) = &self.settings {
            termios::tcsetattr(&self.file, OptionalActions::Now, settings).ok();
        }
    }
}

/// Eight bits, no parity, one stop bit and no flow control. Returns the earlier settings.
fn make_raw(port: &File, baud: u32) -> io::Result<Termios> {
    let before = termios::tcgetattr(port)?;
    let mut raw = before.clone();
    raw.make_raw();
    raw.input_modes -= InputModes::IXOFF | InputModes::INPCK;
    raw.control_modes -= ControlModes::CRTSCTS | ControlModes::CSTOPB;
    raw.control_modes |= ControlModes::CLOCAL | ControlModes::CREAD;
    raw.set_speed(baud)?;
    termios::tcsetattr(port, OptionalActions::Now, &raw)?;
    Ok(before)
}

fn is_pseudo_terminal(path: &Path) -> bool {
    let target = fs::read_link(path).unwrap_or_else(|_| path.into());
    ["/dev/pts/", "/dev/ttys"].iter().any(|start| target.to_string_lossy().starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_and_a_port_is_a_socket() {
        let parse = |word| Address::parse(Path::new(word));
        assert_eq!(parse(":4444"), Address::Tcp("localhost:4444".into()));
        assert_eq!(parse("[::1]:4444"), Address::Tcp("[::1]:4444".into()));
        assert_eq!(parse("-"), Address::Stdin);
        for path in ["/dev/serial/by-path/usb-0:1", "4444", "log:old"] {
            assert_eq!(parse(path), Address::Path(path.into()));
        }
    }
}
