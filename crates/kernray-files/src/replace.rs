use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::lock::lock;
use crate::same::resolved;

/// Writes a path that the user named, atomically. A link is followed, and a recording that is still
/// being written is refused.
pub fn replace<T>(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<T>,
) -> io::Result<T> {
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        // A device or pipe, such as /dev/stdout, cannot be renamed over.
        return buffered(&File::create(path)?, write);
    }
    // Before the work, and again after it, since a recorder may have begun meanwhile.
    lock(path)?;
    replace_own(&resolved(path)?, |out| write(out).and_then(|result| lock(path).map(|_| result)))
}

/// The same in a folder of ours, where a link or FIFO in the way is replaced like any file.
///
/// A new file is private to its owner, since recordings and what is made of them hold kernel
/// addresses; an existing one keeps its permissions.
pub fn replace_own<T>(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<T>,
) -> io::Result<T> {
    let temporary = temporary_beside(path)?;
    let result = buffered(temporary.as_file(), write)?;
    if let Some(existing) = path.symlink_metadata().ok().filter(fs::Metadata::is_file) {
        temporary.as_file().set_permissions(existing.permissions())?;
    }
    temporary.persist(path)?;
    Ok(result)
}

pub(crate) fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    NamedTempFile::with_prefix_in(".kernray-", path.parent().unwrap_or(path))
}

fn buffered<T>(file: &File, write: impl FnOnce(&mut dyn Write) -> io::Result<T>) -> io::Result<T> {
    let mut out = BufWriter::with_capacity(256 << 10, file);
    let result = write(&mut out)?;
    out.flush().map(|()| result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_no_temporary_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        replace(&path, |out| out.write_all(b"old")).unwrap();
        let failed: io::Result<()> = replace(&path, |out| {
            out.write_all(b"new")?;
            Err(io::Error::other("full"))
        });
        assert!(failed.is_err());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
