//! Opens a recording of any kind, told by its content.

mod perf;

use std::path::Path;
use std::time::SystemTime;
use std::{fs, io};

use anyhow::{Context, Result, bail};
use kernray_files::Blob;
use kernray_formats::Progress;
use kernray_model::{Detail, Recording, Severity};

use crate::progress::watched;

/// One kind of recording.
trait Reader {
    /// All that is known without decoding the samples.
    fn outline(&self) -> Recording;

    fn read(&self, detail: &Detail, progress: &Progress) -> Result<Recording>;
}

pub struct Input {
    /// What messages call it.
    pub name: String,
    written: SystemTime,
    reader: Box<dyn Reader>,
}

impl Input {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "standard input".into() } else { path.display().to_string() };
        let reader = watched("Opening", |progress| match () {
            () if is_stdin => by_content(Blob::collect(io::stdin().lock())?, progress),
            () if path.is_dir() => perf::open_folder(path, progress),
            () => by_content(Blob::open(path)?, progress),
        });
        let reader = reader.with_context(|| name.clone())?;
        let stored = if is_stdin { None } else { modified(path) };
        let written = stored.unwrap_or_else(SystemTime::now);
        Ok(Self { name, written, reader })
    }

    pub fn outline(&self) -> Recording {
        self.dated(self.reader.outline())
    }

    /// Fails if there is no sample at all.
    pub fn read(&self, detail: &Detail) -> Result<Recording> {
        let recording = watched("Reading samples", |progress| self.reader.read(detail, progress));
        let recording = recording.with_context(|| self.name.clone())?;
        if recording.records == 0 {
            bail!("{}: it holds no samples: {}", self.name, why_empty(&recording));
        }
        Ok(self.dated(recording))
    }

    fn dated(&self, mut recording: Recording) -> Recording {
        recording.header.written = Some(self.written);
        recording
    }
}

fn by_content(blob: Blob, progress: &Progress) -> Result<Box<dyn Reader>> {
    let blob = blob.decompressed().context("cannot be decompressed")?;
    // Last, since it says what a file seems to be when it is no recording.
    perf::open_file(blob, progress)
}

/// A folder's own time is that of its making, so its newest file speaks for it. A pipe has none.
fn modified(path: &Path) -> Option<SystemTime> {
    let of_file = |path: &Path| fs::metadata(path).ok().filter(|it| it.is_file())?.modified().ok();
    of_file(path)
        .or_else(|| fs::read_dir(path).ok()?.flatten().filter_map(|e| of_file(&e.path())).max())
}

fn why_empty(recording: &Recording) -> String {
    match recording.notes.iter().find(|note| note.severity == Severity::Warning) {
        Some(note) => {
            [&note.message].into_iter().chain(&note.fix).cloned().collect::<Vec<_>>().join("; ")
        }
        None => "the run may have been too short, or the event never fired there; \
                 record for longer, or with `-e cpu-clock`"
            .into(),
    }
}
