//! How QEMU reaches us, and nobody else can.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::Qemu;
use crate::vm::{Error, Result};

/// For QEMU to start on a busy machine.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// A socket for QEMU to connect to, in a folder that only this user can enter.
pub struct PrivateSocket {
    listener: UnixListener,
    folder: TempDir,
}

impl PrivateSocket {
    const SOCKET: &str = "socket";

    pub fn new() -> Result<Self> {
        let within = |parent: &Path| {
            let mut builder = tempfile::Builder::new();
            builder.prefix("kernray-").permissions(Permissions::from_mode(0o700));
            let folder = builder.tempdir_in(parent)?;
            let listener = UnixListener::bind(folder.path().join(Self::SOCKET))?;
            listener.set_nonblocking(true)?;
            Ok(Self { listener, folder })
        };
        // A socket's path holds only about a hundred bytes.
        within(&std::env::temp_dir()).or_else(|_| within("/tmp".as_ref())).map_err(Error::Socket)
    }

    /// Other files for QEMU may go here. It is removed with the socket.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The socket's path as a value in one of QEMU's options, where a comma is written twice.
    pub fn address(&self) -> String {
        self.folder().join(Self::SOCKET).display().to_string().replace(',', ",,")
    }

    pub fn accept(&self, qemu: &mut Qemu, interrupted: &AtomicBool) -> Result<UnixStream> {
        let start = Instant::now();
        while start.elapsed() < CONNECT_TIMEOUT {
            if let Ok((stream, _)) = self.listener.accept() {
                stream.set_nonblocking(false).map_err(Error::Socket)?;
                return Ok(stream);
            }
            if interrupted.load(Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            if let Some(status) = qemu.exit_within(POLL_INTERVAL) {
                return Err(Error::EndedEarly { program: qemu.name.clone(), status });
            }
        }
        Err(Error::NeverConnected(qemu.name.clone()))
    }
}
