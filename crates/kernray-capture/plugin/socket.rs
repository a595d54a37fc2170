//! The socket to kernray, shared by all CPUs under a lock.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Mutex;

use crate::lock;
use crate::wire::{Channel, Hello, Report};

static CHANNEL: Mutex<Option<Channel<UnixStream>>> = Mutex::new(None);

pub fn connect(socket: &Path, hello: &Hello) -> io::Result<()> {
    let mut channel = Channel::new(UnixStream::connect(socket)?);
    channel.send(hello)?;
    *lock(&CHANNEL) = Some(channel);
    Ok(())
}

/// Returns false once kernray has disconnected; the guest then runs on unsampled.
pub fn with_channel(exchange: impl FnOnce(&mut Channel<UnixStream>) -> io::Result<()>) -> bool {
    let mut channel = lock(&CHANNEL);
    channel.take_if(|channel| exchange(channel).is_err());
    channel.is_some()
}

pub fn send(report: &Report) {
    with_channel(|channel| channel.send(report));
}

pub fn close() {
    with_channel(|_| Err(io::ErrorKind::NotConnected.into()));
}
