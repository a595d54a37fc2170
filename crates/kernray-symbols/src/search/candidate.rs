use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use kernray_files::Blob;
use kernray_model::{BuildId, Outcome, Reason, Trial};
use ring::digest;

use super::file_cache::{FileCache, Slot, Version};
use super::{Given, Packed, Scope};
use crate::elf::build_id_in_notes;
use crate::file::{HEAD, Kind, SymbolFile};
use crate::once::racing;
use crate::rejection::Rejection;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The user named this very file.
    Named,
    /// It is in a folder, tree or bundle that the user named.
    Offered,
    /// It is filed under a build id, in a cache or on a server.
    Filed,
    /// It is this machine's own, and so may have nothing to do with the recording.
    ThisMachine,
}

/// A file that may hold an object's symbols. It is read when first needed, and only once.
pub struct Candidate {
    pub given: Given,
    pub origin: Origin,
    /// The build that its surroundings say it is of, for a kind of file that does not say itself.
    pub build_id: Option<BuildId>,
    /// The one that it had on the recorded machine.
    pub inode: Option<u64>,
    /// Use it even where it does not fit.
    pub is_forced: bool,
    /// What it holds, if that is not to be read from its path.
    pub contents: Option<Blob>,
    file: OnceLock<Result<Arc<SymbolFile>, Rejection>>,
    hash: OnceLock<BuildId>,
    cache: Option<Arc<FileCache>>,
}

impl Candidate {
    pub fn new(given: Given, origin: Origin) -> Self {
        // A kallsyms in its usual place has the kernel's notes in theirs.
        let root =
            given.path.ends_with("proc/kallsyms").then(|| given.path.ancestors().nth(2)).flatten();
        let notes = root.and_then(|root| {
            Blob::open_regular(&root.join("sys/kernel/notes")).and_then(Blob::into_bytes).ok()
        });
        let build_id = notes.and_then(|notes| build_id_in_notes(&notes));
        Self {
            given,
            origin,
            build_id,
            inode: None,
            is_forced: false,
            contents: None,
            file: OnceLock::new(),
            hash: OnceLock::new(),
            cache: None,
        }
    }

    pub fn at(path: PathBuf, scope: Scope, origin: Origin) -> Self {
        Self::new(Given::new(path, scope), origin)
    }

    pub fn packed(file: &Packed) -> Self {
        let Packed { build_id, inode, is_forced, .. } = *file;
        let candidate =
            Self::new(file.given.clone(), Origin::Offered).holding(file.contents.clone());
        Self { build_id, inode, is_forced, ..candidate }
    }

    pub fn of_build(self, build_id: Option<BuildId>) -> Self {
        Self { build_id, ..self }
    }

    pub fn forced(self, is_forced: bool) -> Self {
        Self { is_forced, ..self }
    }

    pub fn holding(self, contents: Blob) -> Self {
        Self { contents: Some(contents), ..self }
    }

    /// For a file that has been read already. Other searches with its cache then have it too.
    pub(super) fn read_as(self, file: &Arc<SymbolFile>) -> Self {
        if let Some(slot) = self.slot() {
            slot.file.get_or_init(|| Ok(file.clone()));
        }
        Self { file: Ok(file.clone()).into(), ..self }
    }

    /// Lets it use what other searches have read.
    pub(super) fn within(self, cache: Option<&Arc<FileCache>>) -> Self {
        Self { cache: cache.cloned(), ..self }
    }

    fn slot(&self) -> Option<Arc<Slot>> {
        let (cache, Given { path, placement, .. }) = (self.cache.as_ref()?, self.given.clone());
        let (len, modified) = match &self.contents {
            Some(contents) => (contents.len(), None),
            // Pipes and the files in /proc have no length, and their times mean nothing.
            None => {
                let file = path.metadata().ok().filter(|file| file.len() > 0);
                file.map_or((0, None), |file| (file.len(), file.modified().ok()))
            }
        };
        Some(cache.slot(Version { path, placement, build_id: self.build_id, len, modified }))
    }

    pub fn exists(&self) -> bool {
        self.contents.is_some() || self.origin == Origin::Named || self.given.path.is_file()
    }

    pub fn open(&self) -> io::Result<Blob> {
        match &self.contents {
            Some(contents) => Ok(contents.clone()),
            None if self.origin == Origin::Named => Blob::open_symbols(&self.given.path),
            None => Blob::open_regular(&self.given.path),
        }
    }

    /// Tells by its head, and never of a file that the user named, which may be a pipe.
    pub fn is_found_boot_image(&self) -> bool {
        let head = || self.open()?.head(HEAD);
        self.origin != Origin::Named
            && head().is_ok_and(|it| Kind::of(&it) == Some(Kind::KernelImage))
    }

    pub fn file(&self) -> Result<&Arc<SymbolFile>, Rejection> {
        let read = || SymbolFile::read_keeping_code(&self.given.path, self.open()?);
        let find = || match self.slot() {
            None => read().map(Arc::new),
            Some(slot) => racing(&slot.file, || Ok(read()?.remembering().into())).clone(),
        };
        self.file.get_or_init(find).as_ref().map_err(Rejection::clone)
    }

    /// What the file goes by if it has no build id.
    pub fn hash(&self) -> io::Result<BuildId> {
        let slot = self.slot();
        let cell = slot.as_ref().map_or(&self.hash, |slot| &slot.hash);
        if let Some(&known) = cell.get() {
            return Ok(known);
        }
        let contents = self.open()?.decompressed()?;
        let (mut reader, mut buffer) = (contents.reader(), vec![0; 256 << 10]);
        let mut hash = digest::Context::new(&digest::SHA256);
        while let length @ 1.. = reader.read(&mut buffer)? {
            hash.update(&buffer[..length]);
        }
        let hash = BuildId::from_hash(hash.finish().as_ref()).ok_or(io::ErrorKind::InvalidData)?;
        Ok(*cell.get_or_init(|| hash))
    }

    /// Whether the user said which machine it belongs to.
    pub fn is_labelled(&self) -> bool {
        matches!(self.given.scope, Scope::Only(_))
    }

    pub fn trial(&self, outcome: Outcome) -> Trial {
        Trial { path: self.given.path.clone(), given: self.origin == Origin::Named, outcome }
    }

    pub fn rejected(&self, Rejection { reason, evidence }: Rejection) -> Trial {
        self.trial(Outcome::Rejected { reason, evidence })
    }

    /// Asks `fit` if the file exists, and adds to `trials` how that went.
    pub fn try_fit<T>(
        &self,
        trials: &mut Vec<Trial>,
        fit: impl FnOnce(&mut Vec<Trial>) -> Result<(T, Outcome), Rejection>,
    ) -> Option<T> {
        let (found, trial) = match self.exists().then(|| fit(trials)) {
            None => (None, self.trial(Outcome::Missing)),
            Some(Err(why)) => (None, self.rejected(why)),
            Some(Ok((found, outcome))) => (Some(found), self.trial(outcome)),
        };
        trials.push(trial);
        found
    }

    /// A rejection that is nobody's fault: the file was only worth a look.
    pub fn passed_over(&self, evidence: impl Into<String>) -> Trial {
        self.trial(Outcome::Rejected { reason: Reason::NoSymbols, evidence: evidence.into() })
    }
}
