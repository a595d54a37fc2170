//! A recorder holds an exclusive `flock` on its output, and every writer of ours respects it.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::Path;

/// Locks the file at `path` until the result is dropped, and fails if another run has done so.
/// `None` if there is nothing that could be locked.
pub fn lock(path: &Path) -> io::Result<Option<File>> {
    if !path.is_file() {
        return Ok(None);
    }
    match File::open(path) {
        Ok(file) => {
            let is_held = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
            // Another run may have rotated it between the opening and the locking.
            let has_moved = inode(file.metadata()) != inode(path.metadata());
            if is_held || has_moved { Err(busy()) } else { Ok(Some(file)) }
        }
        Err(_) if is_listed_as_locked(path) => Err(busy()),
        Err(_) => Ok(None),
    }
}

fn busy() -> io::Error {
    let message = "another run is writing it; wait for that to end, or name another file with -o";
    io::Error::new(ErrorKind::ResourceBusy, message)
}

/// Another user's recording cannot be opened, though it could be renamed. Linux lists its lock.
fn is_listed_as_locked(path: &Path) -> bool {
    let locks = fs::read_to_string("/proc/locks").unwrap_or_default();
    inode(path.metadata()).is_some_and(|inode| {
        locks.lines().any(|line| line.contains("FLOCK") && line.contains(&format!(":{inode} ")))
    })
}

#[cfg(unix)]
fn inode(metadata: io::Result<fs::Metadata>) -> Option<u64> {
    metadata.as_ref().ok().map(std::os::unix::fs::MetadataExt::ino)
}

#[cfg(not(unix))]
fn inode(_: io::Result<fs::Metadata>) -> Option<u64> {
    None
}
