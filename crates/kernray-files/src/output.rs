use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::same::resolved;

/// A recording that grows in place, so that it can be read however its writer ends.
///
/// Nothing is touched before the first write, which renames an earlier file to `PATH.old`. Like
/// every new file of ours, it is private to its owner.
pub struct OutputFile {
    path: PathBuf,
    file: Option<File>,
}

impl OutputFile {
    /// Fails now if it is plain that the first write would.
    pub fn new(path: &Path) -> io::Result<Self> {
        let mut output = Self { path: resolved(path)?, file: None };
        if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            // A device or pipe is written to as it is.
            output.file = Some(File::create(path)?);
        } else {
            tempfile::tempfile_in(output.path.parent().unwrap_or(path))?;
        }
        Ok(output)
    }

    /// Counts as the first write, for a writer that seeks.
    pub fn into_file(mut self) -> io::Result<File> {
        self.file.take().map_or_else(|| self.create(), Ok)
    }

    fn create(&self) -> io::Result<File> {
        if self.path.exists() {
            let mut old = self.path.clone().into_os_string();
            old.push(".old");
            fs::rename(&self.path, old)?;
        }
        let temporary = tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(&self.path))?;
        Ok(temporary.persist(&self.path)?)
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let file = self.file.take().map_or_else(|| self.create(), Ok)?;
        self.file.insert(file).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_earlier_recording_stays_until_the_first_write_and_is_then_rotated() {
        let folder = tempfile::tempdir().unwrap();
        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        fs::write(folder.path().join("out"), "old").unwrap();
        let mut output = OutputFile::new(&folder.path().join("out")).unwrap();
        assert_eq!(read("out"), "old");
        output.write_all(b"new").unwrap();
        assert_eq!([read("out"), read("out.old")], ["new", "old"]);
        assert!(OutputFile::new(&folder.path().join("missing/out")).is_err());
    }

    /// /dev/stdout is such a link when it is redirected.
    #[cfg(unix)]
    #[test]
    fn a_link_stays_where_it_is() {
        let folder = tempfile::tempdir().unwrap();
        let (file, link) = (folder.path().join("file"), folder.path().join("link"));
        fs::write(&file, "old").unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();
        OutputFile::new(&link).unwrap().write_all(b"new").unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(file).unwrap(), b"new");
    }
}
