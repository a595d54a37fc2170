//! Where symbols may be found.

mod archive;
mod builds;
mod cache;
mod candidate;
mod debuginfod;
mod file_cache;
mod finder;
mod folder;
mod given;
mod inventory;
mod key;
mod this_machine;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

pub use self::archive::Archive;
pub use self::cache::{BuildIdCache, CacheEntry};
pub use self::candidate::{Candidate, Origin};
pub use self::debuginfod::Debuginfod;
use self::file_cache::FileCache;
pub use self::finder::Finder;
pub use self::folder::{files_under, without_root};
pub use self::given::{Given, Packed, Placement, Scope};
pub use self::inventory::{FEW_FILES, GivenFile, Inventory};
pub use self::key::{Class, Key};
pub use self::this_machine::{inode, own_vdso, status_changed};
use crate::file::{Kind, SymbolFile};

/// Every place to look for symbols. This crate looks nowhere else.
#[derive(Clone, Default)]
pub struct Search {
    pub given: Vec<Given>,
    /// The files that came in a bundle with the recording.
    pub packed: Vec<Packed>,
    /// The recorded host's files, under their own paths.
    pub symfs: Option<PathBuf>,
    /// Holds each guest's files, under the process id of its VMM.
    pub guestmount: Option<PathBuf>,
    /// The build-id cache that perf keeps in `~/.debug`.
    pub cache: Option<PathBuf>,
    /// The root of the machine that we run on.
    pub this_machine: Option<PathBuf>,
    pub debuginfod: Option<Debuginfod>,
    /// Use the given files even where they do not fit.
    pub force: bool,
    /// Without it, each file is dropped as soon as it can be.
    pub kept: Option<Arc<Kept>>,
}

/// What is kept from one search to the next: by a live view, or by a recorder for its summary.
#[derive(Default)]
pub struct Kept {
    /// What the user's files and folders held when they were first looked at.
    given: OnceLock<Vec<GivenFile>>,
    files: Arc<FileCache>,
}

impl Kept {
    /// Lets go of the files that have not been asked for in a while.
    pub fn end_round(&self) {
        self.files.end_round();
    }
}

impl Search {
    /// Saves later searches from unpacking a boot image again, if they keep files.
    pub(crate) fn remember(&self, file: &Arc<SymbolFile>) {
        // Only one that unpacked to ELF still has its code.
        if file.kind != Kind::KernelImage || file.elf.is_none() {
            return;
        }
        let named = self.given.iter().find(|given| given.path == file.path).cloned();
        // A recording names a file by its absolute path.
        let announced = std::path::absolute(&file.path).map(|path| Given::new(path, Scope::Any));
        for given in named.into_iter().chain(announced) {
            Candidate::new(given, Origin::Named).within(self.file_cache()).read_as(file);
        }
    }

    fn file_cache(&self) -> Option<&Arc<FileCache>> {
        self.kept.as_ref().map(|kept| &kept.files)
    }
}
