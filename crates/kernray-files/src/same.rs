use std::path::{self, Path};

/// Whether two paths lead to one file, or will once it exists.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let real = |path: &Path| path.canonicalize().or_else(|_| path::absolute(path)).ok();
    real(one).is_some_and(|one| Some(one) == real(other))
}
