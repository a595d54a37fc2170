//! Opens a recording of any kind, told by its content.

pub mod bundle;
pub mod label;
mod perf;
mod stream;
mod unwrapped;

use std::path::Path;
use std::time::SystemTime;
use std::{fs, io};

use anyhow::{Context, Result, bail};
use kernray_files::{Allowance, Blob};
use kernray_formats::perf::{Pairing, PerfData};
use kernray_formats::stream::Dialect;
use kernray_formats::{Error, Progress};
use kernray_model::unwind::Unwind;
use kernray_model::{Detail, IntervalKind, Note, Recording, Role, Severity};
use kernray_symbols::{Bindings, Packed, Search, Unwinder};

use self::unwrapped::Unwrapped;
use crate::options::event;
use crate::progress::watched;

/// Managarm's stream has no signature, so in a bundle its name tells what it is.
const MANAGARM_PART: &str = "managarm";

/// One kind of recording.
trait Reader {
    /// All that is known without decoding the samples.
    fn outline(&self) -> Recording;

    fn as_perf_data(&self) -> Option<&PerfData> {
        None
    }

    /// The symbol files that it holds. `name` is its own.
    fn saved_symbols(&self, _name: &str) -> Vec<Packed> {
        Vec::new()
    }

    /// Adds the events that are made from intervals, of those that its header offers.
    fn pair(&mut self, _: Pairing, _: &Progress) -> Result<()> {
        Ok(())
    }

    /// `unwinder` turns any copied stacks into callers.
    fn read(
        &self,
        detail: &Detail,
        unwinder: Option<&dyn Unwind>,
        progress: &Progress,
    ) -> Result<Recording>;

    /// If its stacks need an unwinder: as much of it as it takes to bind their files.
    fn read_for_unwinding(&self, progress: &Progress) -> Result<Option<Recording>>;
}

pub struct Input {
    /// What messages call it.
    pub name: String,
    pub contents: Contents,
    /// The name of the one event whose samples are to be bound.
    pub only_event: Option<String>,
    reader: Box<dyn Reader>,
    /// On damage to what holds the recording.
    notes: Vec<Note>,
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
        Self::open_as(path, Dialect::Kray)
    }

    /// For a stream that cannot be told by its content.
    pub fn open_as(path: &Path, dialect: Dialect) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "standard input".into() } else { path.display().to_string() };
        let stored = if is_stdin { None } else { modified(path) };
        let open = |progress: &Progress| {
            let Unwrapped { parts, is_cut, mut notes, mut allowance } = match () {
                () if is_stdin => Unwrapped::file(Blob::collect(io::stdin().lock())?)?,
                () if path.is_dir() => Unwrapped::folder(perf::parts_of_folder(path)?),
                () => Unwrapped::file(Blob::open(path)?)?,
            };
            let loose = Contents {
                parts,
                written: stored.unwrap_or_else(SystemTime::now),
                packed: Vec::new(),
            };
            let mut contents = bundle::unpack(&name, loose, is_cut, &mut allowance, &mut notes)?;
            if let (Dialect::Managarm, [(part, _)]) = (dialect, &mut contents.parts[..]) {
                *part = MANAGARM_PART.into();
            }
            let reader = by_content(&contents.parts, allowance.clone(), progress)?;
            for file in contents.packed.iter().chain(&reader.saved_symbols(&name)) {
                allowance.spend_on(&file.contents)?;
            }
            anyhow::Ok(Self { name: name.clone(), contents, only_event: None, reader, notes })
        };
        watched("Opening", open).with_context(|| name.clone())
    }

    /// A recording that was just made, and lies in no file.
    pub fn in_memory(name: &str, bytes: Vec<u8>) -> Result<Self> {
        let Unwrapped { parts, notes, allowance, .. } = Unwrapped::file(Blob::Memory(bytes))?;
        let reader = by_content(&parts, allowance, &Progress::default())?;
        let contents = Contents { parts, written: SystemTime::now(), packed: Vec::new() };
        Ok(Self { name: name.into(), contents, only_event: None, reader, notes })
    }

    /// The symbols that the recorder saved inside it. [`Contents::packed`] lie beside it.
    pub fn saved_symbols(&self) -> Vec<Packed> {
        self.reader.saved_symbols(&self.name)
    }

    /// For what only that format has.
    pub fn perf_data(&self) -> Option<&PerfData> {
        self.reader.as_perf_data()
    }

    pub fn outline(&self) -> Recording {
        self.dated(self.reader.outline())
    }

    pub fn pair(&mut self, pairing: Pairing) -> Result<()> {
        let paired = watched("Ordering", |progress| self.reader.pair(pairing, progress));
        paired.with_context(|| self.name.clone())
    }

    /// For gathering symbols: a guest may have exits and no samples.
    pub fn include_exits(&mut self) -> Result<()> {
        if !self.outline().header.intervals.contains(&IntervalKind::VmExit) {
            return Ok(());
        }
        let kinds = vec![IntervalKind::VmExit];
        self.pair(Pairing { kinds, keeps_recorded: true, ..Pairing::default() })
    }

    /// Fails if there is no sample, span or call at all.
    pub fn read(&self, detail: &Detail) -> Result<Recording> {
        let recording = self.read_even_if_empty(detail)?;
        self.require_content(&recording).map(|()| recording)
    }

    pub fn read_even_if_empty(&self, detail: &Detail) -> Result<Recording> {
        let read = |progress: &_| self.reader.read(detail, None, progress);
        Ok(self.dated(watched("Reading samples", read).with_context(|| self.name.clone())?))
    }

    /// As [`Self::read`], with its bindings, through which any copied stacks are unwound.
    pub fn bind(&self, detail: &Detail, search: Search) -> Result<(Recording, Bindings)> {
        let (mut recording, bindings) = self.bind_even_if_empty(detail, search)?;
        self.require_content(&recording)?;
        if let Some(name) = &self.only_event {
            recording.keep_only(event::find(&recording, name)?);
        }
        Ok((recording, bindings))
    }

    pub fn bind_even_if_empty(
        &self,
        detail: &Detail,
        search: Search,
    ) -> Result<(Recording, Bindings)> {
        watched("Reading samples", |progress| self.bind_quietly(detail, search, progress))
    }

    /// The same for a live view, which draws no progress bar.
    pub fn bind_quietly(
        &self,
        detail: &Detail,
        search: Search,
        progress: &Progress,
    ) -> Result<(Recording, Bindings)> {
        let read = |unwinder: Option<&dyn Unwind>| {
            anyhow::Ok(self.dated(self.reader.read(detail, unwinder, progress)?))
        };
        let bind = || {
            let first =
                if detail.stacks { self.reader.read_for_unwinding(progress)? } else { None };
            let Some(first) = first.map(|first| self.dated(first)) else {
                let recording = read(None)?;
                let bindings = Bindings::new(search, &recording);
                return Ok((recording, bindings));
            };
            let mut bindings = Bindings::new(search, &first);
            let recording = read(Some(&Unwinder::new(&bindings, &first)))?;
            bindings.reconsider();
            anyhow::Ok((recording, bindings))
        };
        bind().with_context(|| self.name.clone())
    }

    pub fn require_content(&self, recording: &Recording) -> Result<()> {
        if !recording.is_sampled() && !recording.has_measurements() {
            bail!("{}: it holds no samples: {}", self.name, why_empty(recording));
        }
        Ok(())
    }

    fn dated(&self, mut recording: Recording) -> Recording {
        recording.header.written = Some(self.contents.written);
        recording.notes.extend(self.notes.iter().cloned());
        recording
    }
}

fn by_content(
    parts: &[(String, Blob)],
    allowance: Allowance,
    progress: &Progress,
) -> Result<Box<dyn Reader>> {
    let ((name, main), others) = parts.split_first().context("it holds no recording")?;
    if name == MANAGARM_PART {
        return stream::open(main.clone(), Dialect::Managarm, progress)?
            .context("it holds no sample in Managarm's format; leave out --input-format");
    }
    // A stream may be buried in anything, so it takes a search of the whole file to rule one out.
    perf::open(main.clone(), others.to_vec(), allowance, progress).or_else(|error| {
        let is_other = matches!(error.downcast_ref(), Some(Error::NotARecording { .. }));
        if !is_other || main.head(4)? == b"\x7fELF" {
            return Err(error);
        }
        stream::open(main.clone(), Dialect::Kray, progress)?.ok_or(error)
    })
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
        None if recording.machines.iter().any(|machine| machine.role == Role::Target) => {
            "the run may have been too short, or the target's sampling never started".into()
        }
        None if recording.header.intervals.contains(&IntervalKind::OffCpu)
            && !recording.has_intervals() =>
        {
            "the run may have been too short; for its waits, try `kernray report --event wall`"
                .into()
        }
        None => "the run may have been too short, or the event never fired there; \
                 record for longer, or with `-e cpu-clock`"
            .into(),
    }
}
