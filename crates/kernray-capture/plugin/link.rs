//! The socket to kernray, which the CPUs take turns at.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use crate::wire::{Channel, Hello};

static LINK: Mutex<Option<Channel<UnixStream>>> = Mutex::new(None);

pub fn connect(socket: &Path, hello: &Hello) -> io::Result<()> {
    let mut channel = Channel::new(UnixStream::connect(socket)?);
    channel.send(hello)?;
    *LINK.lock().unwrap_or_else(PoisonError::into_inner) = Some(channel);
    Ok(())
}

/// Whether kernray took part. Once it has gone, the guest runs on undisturbed.
pub fn talk(exchange: impl FnOnce(&mut Channel<UnixStream>) -> io::Result<()>) -> bool {
    let mut link = LINK.lock().unwrap_or_else(PoisonError::into_inner);
    link.take_if(|channel| exchange(channel).is_err());
    link.is_some()
}

pub fn hang_up() {
    talk(|_| Err(io::ErrorKind::NotConnected.into()));
}
