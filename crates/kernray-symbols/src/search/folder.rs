use std::fs;
use std::path::{Component, Path, PathBuf};

/// Every file under a folder, in order of path. Links to folders are not followed, so that there
/// are no loops.
pub fn files_under(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let mut pending = vec![(folder.to_path_buf(), true)];
    std::iter::from_fn(move || {
        loop {
            let (path, is_folder) = pending.pop()?;
            if !is_folder {
                return Some(path);
            }
            let first = pending.len();
            pending.extend(inside(&path));
            pending[first..].sort_by(|a, b| b.cmp(a));
        }
    })
}

/// A path as it is filed in a cache, archive or bundle, where it must not lead outside.
pub fn without_root(path: &Path) -> PathBuf {
    path.components().filter(|part| matches!(part, Component::Normal(_))).collect()
}

/// Each path with whether it is a folder. In a mounted system, most of what /proc and /sys hold is
/// endless or blocks.
fn inside(folder: &Path) -> Vec<(PathBuf, bool)> {
    if folder.join("kallsyms").exists() && folder.join("self").exists() {
        return ["kallsyms", "modules"].map(|name| (folder.join(name), false)).into();
    }
    let is_skipped =
        |folder: &Path| folder.ends_with(".git") || folder.join("kernel/notes").exists();
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let paths = entries.map(|it| (it.path(), it.file_type().is_ok_and(|kind| kind.is_dir())));
    paths.filter(|(path, is_folder)| !(*is_folder && is_skipped(path))).collect()
}
