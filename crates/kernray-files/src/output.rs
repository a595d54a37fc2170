use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::lock::lock;
use crate::replace::temporary_beside;
use crate::same::resolved;

/// A recording that grows in place, so that it can be read however its writer ends.
///
/// No other run can take its path. An earlier file stays there until [`Self::commit`] rotates it to
/// `PATH.old`, and dropping this before then leaves all as it was.
pub struct OutputFile {
    pub file: File,
    path: PathBuf,
    /// Where the file is until it is committed: at `path` if that was free, and else beside it.
    uncommitted: Option<TempPath>,
    /// On the earlier file and its `.old`.
    locks: Vec<File>,
}

impl OutputFile {
    /// Like every new file of ours, it is private to its owner.
    pub fn create(path: &Path) -> io::Result<Self> {
        let path = resolved(path)?;
        let temporary = temporary_beside(&path)?;
        // Some file systems have no locks, which is no reason not to record.
        temporary.as_file().try_lock().ok();
        let (file, uncommitted, locks) = match temporary.persist_noclobber(&path) {
            Ok(file) => (file, TempPath::try_from_path(&path)?, Vec::new()),
            Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => {
                let old = old(&path);
                let named = |error| io::Error::other(format!("{}: {error}", old.display()));
                let locks = lock(&path)?.into_iter().chain(lock(&old).map_err(named)?).collect();
                let (file, beside) = taken.file.into_parts();
                (file, beside, locks)
            }
            Err(failure) => return Err(failure.error),
        };
        Ok(Self { file, path, uncommitted: Some(uncommitted), locks })
    }

    /// Call it once the file holds a sample. Further calls do nothing.
    pub fn commit(&mut self) -> io::Result<()> {
        let Some(uncommitted) = self.uncommitted.take() else { return Ok(()) };
        if *uncommitted == self.path {
            return Ok(uncommitted.keep().map(drop)?);
        }
        // An empty file is no recording, and must not displace one.
        if self.path.metadata().is_ok_and(|earlier| earlier.len() > 0) {
            let old = old(&self.path);
            fs::remove_file(&old).ok();
            // With a link, the path is never free for another run to take.
            fs::hard_link(&self.path, &old).or_else(|_| fs::rename(&self.path, &old))?;
        }
        uncommitted.persist(&self.path)?;
        self.locks.clear();
        Ok(())
    }
}

/// The path is given up before the lock is.
impl Drop for OutputFile {
    fn drop(&mut self) {
        self.uncommitted.take();
    }
}

fn old(path: &Path) -> PathBuf {
    let mut old = path.as_os_str().to_owned();
    old.push(".old");
    old.into()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn record(path: &Path, contents: &str) -> OutputFile {
        let mut output = OutputFile::create(path).unwrap();
        output.file.write_all(contents.as_bytes()).unwrap();
        output
    }

    fn contents(folder: &Path) -> Vec<String> {
        let mut paths: Vec<_> = folder.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
        paths.sort();
        paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect()
    }

    #[test]
    fn only_a_committed_recording_changes_anything() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, path) = (folder.path(), &folder.path().join("out"));
        for (text, expected) in [("1", &["1"][..]), ("2", &["2", "1"]), ("3", &["3", "2"])] {
            let before = contents(folder);
            drop(record(path, "abandoned"));
            assert_eq!(contents(folder), before);
            record(path, text).commit().unwrap();
            assert_eq!(contents(folder), expected);
        }
        assert!(OutputFile::create(&folder.join("missing/out")).is_err());
    }

    #[test]
    fn a_path_is_held_before_and_after_the_commit() {
        let folder = tempfile::tempdir().unwrap();
        let path = &folder.path().join("out");
        let assert_held = || {
            assert_eq!(OutputFile::create(path).err().unwrap().kind(), ErrorKind::ResourceBusy);
            assert!(crate::replace(path, |out| out.write_all(b"report")).is_err());
        };
        for text in ["1", "2"] {
            let mut output = record(path, text);
            assert_held();
            output.commit().unwrap();
            assert_held();
        }
        assert_eq!(contents(folder.path()), ["2", "1"]);
        let _writing_to_old = record(&old(path), "3");
        assert!(OutputFile::create(path).is_err());
    }

    /// /dev/stdout is such a link when it is redirected.
    #[cfg(unix)]
    #[test]
    fn a_link_stays_where_it_is() {
        let folder = tempfile::tempdir().unwrap();
        let (file, link) = (folder.path().join("file"), folder.path().join("link"));
        fs::write(&file, "old").unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();
        record(&link, "new").commit().unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(file).unwrap(), b"new");
    }
}
