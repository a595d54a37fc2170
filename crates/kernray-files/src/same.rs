use std::io;
use std::path::{self, Path, PathBuf};

/// Whether two paths lead to one file, or will once it exists.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    resolved(one).is_ok_and(|one| resolved(other).is_ok_and(|other| one == other))
}

/// Where a path leads, whether or not anything is there yet.
pub(crate) fn resolved(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize().or_else(|_| path::absolute(path))
}
