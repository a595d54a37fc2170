use std::path::{Component, Path, PathBuf};

/// A recorded path inside a root, which it cannot climb out of.
pub fn under(root: &Path, path: &str) -> PathBuf {
    let mut inside = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::Normal(name) => inside.push(name),
            Component::ParentDir => _ = inside.pop(),
            _ => {}
        }
    }
    root.join(inside)
}
