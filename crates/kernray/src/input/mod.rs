//! Opens a recording of any kind, told by its content.

pub mod bundle;
mod perf;

use std::path::Path;
use std::time::SystemTime;
use std::{fs, io};

use anyhow::{Context, Result, bail};
use kernray_files::Blob;
use kernray_formats::Progress;
use kernray_model::unwind::Unwind;
use kernray_model::{Detail, Recording, Severity};
use kernray_symbols::{Packed, ProgramUnwinder, Search};

use crate::progress::watched;

/// One kind of recording.
trait Reader {
    /// All that is known without decoding the samples.
    fn outline(&self) -> Recording;

    fn read(&self, detail: &Detail, progress: &Progress) -> Result<Recording>;

    /// Whether its samples hold copies of stacks, which [`Self::unwind`] turns into callers.
    fn has_copied_stacks(&self) -> bool {
        false
    }

    fn unwind(&self, detail: &Detail, _: &dyn Unwind, progress: &Progress) -> Result<Recording> {
        self.read(detail, progress)
    }
}

pub struct Input {
    /// What messages call it.
    pub name: String,
    pub contents: Contents,
    reader: Box<dyn Reader>,
}

/// A recording as it is stored.
#[derive(Clone)]
pub struct Contents {
    /// Its files with their names, the main one first.
    pub parts: Vec<(String, Blob)>,
    pub written: SystemTime,
    /// The symbols that came with it.
    pub packed: Vec<Packed>,
}

impl Input {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "standard input".into() } else { path.display().to_string() };
        let stored = if is_stdin { None } else { modified(path) };
        let open = |progress: &Progress| {
            let parts = match () {
                () if is_stdin => one_part(Blob::collect(io::stdin().lock())?)?,
                () if path.is_dir() => perf::parts_of_folder(path)?,
                () => one_part(Blob::open(path)?)?,
            };
            let loose = Contents {
                parts,
                written: stored.unwrap_or_else(SystemTime::now),
                packed: Vec::new(),
            };
            let contents = bundle::unpack(&name, loose)?;
            anyhow::Ok((by_content(&contents.parts, progress)?, contents))
        };
        let (reader, contents) = watched("Opening", open).with_context(|| name.clone())?;
        Ok(Self { name, contents, reader })
    }

    pub fn outline(&self) -> Recording {
        self.dated(self.reader.outline())
    }

    /// Fails if there is no sample at all.
    pub fn read(&self, detail: &Detail) -> Result<Recording> {
        self.checked(watched("Reading samples", |progress| self.reader.read(detail, progress)))
    }

    /// The same, with any copied stacks unwound through the files that `search` finds.
    pub fn read_unwound(&self, detail: &Detail, search: &Search) -> Result<Recording> {
        if !detail.stacks || !self.reader.has_copied_stacks() {
            return self.read(detail);
        }
        let outline = self.outline();
        let unwinder = ProgramUnwinder::new(&outline, search);
        self.checked(watched("Unwinding", |progress| {
            self.reader.unwind(detail, &unwinder, progress)
        }))
    }

    fn checked(&self, recording: Result<Recording>) -> Result<Recording> {
        let recording = recording.with_context(|| self.name.clone())?;
        if recording.records == 0 {
            bail!("{}: it holds no samples: {}", self.name, why_empty(&recording));
        }
        Ok(self.dated(recording))
    }

    fn dated(&self, mut recording: Recording) -> Recording {
        recording.header.written = Some(self.contents.written);
        recording
    }
}

fn one_part(blob: Blob) -> Result<Vec<(String, Blob)>> {
    Ok(vec![("data".into(), blob.decompressed().context("cannot be decompressed")?)])
}

fn by_content(parts: &[(String, Blob)], progress: &Progress) -> Result<Box<dyn Reader>> {
    let ((_, main), others) = parts.split_first().context("it holds no recording")?;
    // Last, since it says what a file seems to be when it is no recording.
    perf::open(main.clone(), others.to_vec(), progress)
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
