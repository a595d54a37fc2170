//! The temporary file that takes a long timeline out of memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use kernray_files::no_temporary_file;
use kernray_model::SpillFile;

/// About two million samples.
const MOST_IN_MEMORY: usize = 32 << 20;

/// It has no name, so nothing is left behind. It is made only once it is needed.
#[derive(Debug)]
pub struct TemporaryFile {
    folder: PathBuf,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// How many more bytes may stay in memory.
    budget: usize,
    /// The first failure takes its place.
    file: Option<io::Result<File>>,
}

impl Default for TemporaryFile {
    fn default() -> Self {
        Self::new(std::env::temp_dir(), MOST_IN_MEMORY)
    }
}

impl TemporaryFile {
    fn new(folder: PathBuf, budget: usize) -> Self {
        Self { folder, state: Mutex::new(State { budget, file: None }) }
    }

    /// Fails if anything could not be written.
    pub fn check(&self) -> io::Result<()> {
        match &self.lock().file {
            Some(Err(error)) => Err(self.explain(error)),
            _ => Ok(()),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn explain(&self, error: &io::Error) -> io::Error {
        let error = no_temporary_file(&self.folder, error);
        io::Error::other(format!("{error}, or choose fewer samples with --time"))
    }
}

impl SpillFile for TemporaryFile {
    fn offer(&self, bytes: &[u8]) -> Option<u64> {
        let mut state = self.lock();
        if let Some(budget) = state.budget.checked_sub(bytes.len()) {
            state.budget = budget;
            return None;
        }
        let file = state.file.take().unwrap_or_else(|| tempfile::tempfile_in(&self.folder));
        let mut offset = 0;
        state.file = Some(file.and_then(|mut file| {
            offset = file.seek(SeekFrom::End(0))?;
            file.write_all(bytes).map(|()| file)
        }));
        Some(offset)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        match &mut self.lock().file {
            Some(Ok(file)) => {
                file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(buffer))
            }
            Some(Err(error)) => return Err(self.explain(error)),
            None => Err(io::ErrorKind::UnexpectedEof.into()),
        }
        .map_err(|error| self.explain(&error))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use kernray_model::Spill;

    use super::*;

    #[test]
    fn what_passes_the_budget_goes_to_a_nameless_file_and_comes_back() {
        let folder = tempfile::tempdir().unwrap();
        let file = Arc::new(TemporaryFile::new(folder.path().into(), 5));
        let spill = Spill::to(file.clone());
        let first = ["one", "three"].map(|text| spill.keep(text.as_bytes()));
        assert_eq!(*first[1].read().unwrap(), *b"three");
        let last = spill.keep(b"four");
        let read = [&last, &first[0], &first[1]].map(|piece| piece.read().unwrap());
        assert_eq!(read.concat(), b"fouronethree");
        assert_eq!(file.lock().file.take().unwrap().unwrap().metadata().unwrap().len(), 9);
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_full_disk_is_an_error_with_a_fix() {
        let file = Arc::new(TemporaryFile::new("/scratch".into(), 0));
        file.lock().file = Some(File::options().read(true).write(true).open("/dev/full"));
        file.check().unwrap();
        let piece = Spill::to(file.clone()).keep(b"lost");
        for error in [file.check().unwrap_err(), piece.read().unwrap_err()] {
            let text = error.to_string();
            assert!(
                text.contains("in /scratch: No space left") && text.contains("TMPDIR"),
                "{text}"
            );
        }
    }
}
