//! Copies programs on a thread of its own, since the ring buffers would overflow meanwhile.
//!
//! One with a build id goes into the cache. Nothing could find any other there, so it is saved in
//! the recording, under its inode.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use kernray_files::Blob;
use kernray_formats::bundle::Label;
use kernray_formats::perf::write::{Batch, compress};
use kernray_model::Note;
use kernray_symbols::BuildIdCache;

use super::{Identity, Program};
use crate::linux::kernel;

const MAX_SAVED: u64 = 64 << 20;

/// A file for the recording, with its compressed contents.
type Saved = (Label, Vec<u8>);

pub struct Keeper {
    queue: Sender<(Program, Blob)>,
    results: Receiver<Result<Option<Saved>, String>>,
    failures: Vec<String>,
}

impl Keeper {
    pub fn start(cache: Option<PathBuf>) -> Self {
        let ((queue, programs), (done, results)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            programs.iter().try_for_each(|(program, file): (Program, Blob)| {
                let result = copy(&program, &file, cache.as_deref());
                done.send(result.map_err(|error| format!("{}: {error}", program.path.display())))
                    .ok()
            })
        });
        Self { queue, results, failures: Vec::new() }
    }

    pub(super) fn keep(&self, program: Program, file: Blob) {
        self.queue.send((program, file)).ok();
    }

    /// Adds the files that are ready.
    pub fn collect(&mut self, batch: &mut Batch) {
        add(self.results.try_iter(), batch, &mut self.failures);
    }

    pub fn finish(self, batch: &mut Batch) -> Option<Note> {
        let Self { queue, results, mut failures } = self;
        drop(queue);
        add(results.iter(), batch, &mut failures);
        let (first, others) = failures.split_first()?;
        let others =
            if others.is_empty() { "".into() } else { format!(", nor of {} more", others.len()) };
        let message = format!("no copy could be kept of {first}{others}");
        let fix =
            "name another cache with `--buildid-dir`, or run `kernray bundle` before a rebuild";
        Some(Note::info("programs-not-kept", message).fix(fix))
    }
}

fn add(
    results: impl Iterator<Item = Result<Option<Saved>, String>>,
    batch: &mut Batch,
    failures: &mut Vec<String>,
) {
    for result in results {
        match result {
            Ok(Some((label, contents))) => batch.file(label, &contents),
            Ok(None) => {}
            Err(failure) => failures.push(failure),
        }
    }
}

fn copy(
    Program { path, identity }: &Program,
    file: &Blob,
    cache: Option<&Path>,
) -> io::Result<Option<Saved>> {
    match *identity {
        Identity::BuildId(id) => {
            let cache = cache.ok_or_else(|| io::Error::other("there is no home folder"))?;
            BuildIdCache(cache).keep_program(path, id, file).map(|()| None)
        }
        Identity::Inode(_) if file.len() > MAX_SAVED => {
            Err(io::Error::other(format!("it has no build id, and over {} MiB", MAX_SAVED >> 20)))
        }
        Identity::Inode(inode) => {
            let label = kernel::label(format!("inode-{inode}{}", path.display()), None);
            Ok(Some((Label { inode: Some(inode), ..label }, compress(file.reader(), file.len())?)))
        }
    }
}
