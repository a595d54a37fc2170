//! Keeps symbol files for whoever needs them next: a view that resolves again and again, or another
//! guest with the same kernel.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::SystemTime;
use std::{fmt, fs};

use kernray_model::BuildId;
use rustc_hash::FxHashMap;

use super::Placement;
use super::candidate::Candidate;
use super::inventory::Entry;
use crate::file::SymbolFile;
use crate::rejection::Rejection;

/// A file is let go once nothing has asked for it in so many rounds.
const PATIENCE: u32 = 32;

#[derive(Default)]
pub struct FileCache {
    /// What the user's files and folders held when they were first looked at.
    pub(super) given: OnceLock<Vec<Entry>>,
    /// Each with the number of rounds since it was last asked for.
    slots: Mutex<FxHashMap<Key, (Arc<Slot>, u32)>>,
}

/// A file that is replaced or grows, as a program or a perf map may, is another file.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    path: PathBuf,
    /// These two tell apart the files that a recording holds on each loading of a module.
    place: Option<Placement>,
    build_id: Option<BuildId>,
    len: u64,
    modified: Option<SystemTime>,
}

/// What was learnt of one file.
#[derive(Default)]
pub(super) struct Slot {
    pub file: OnceLock<Result<Arc<SymbolFile>, Rejection>>,
    pub hash: OnceLock<BuildId>,
}

impl FileCache {
    /// Ends a round of resolving.
    pub fn tidy(&self) {
        self.slots().retain(|_, (_, idle)| {
            *idle += 1;
            *idle <= PATIENCE
        });
    }

    pub(super) fn slot(&self, candidate: &Candidate) -> Arc<Slot> {
        let path = candidate.given.path.clone();
        let (len, modified) = match &candidate.contents {
            Some(contents) => (contents.len(), None),
            // Pipes and the files in /proc have no length, and their times mean nothing.
            None => {
                let file = fs::metadata(&path).ok().filter(|file| file.len() > 0);
                file.map_or((0, None), |file| (file.len(), file.modified().ok()))
            }
        };
        let place = candidate.given.placement;
        let key = Key { path, place, build_id: candidate.build_id, len, modified };
        let mut slots = self.slots();
        let (slot, idle) = slots.entry(key).or_default();
        *idle = 0;
        slot.clone()
    }

    fn slots(&self) -> MutexGuard<'_, FxHashMap<Key, (Arc<Slot>, u32)>> {
        self.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for FileCache {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("FileCache").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::super::inventory::Inventory;
    use super::super::{Given, Scope, Search};
    use super::*;

    #[test]
    fn it_goes_with_its_search_and_so_do_its_open_files() {
        let (shelf, given) = (Arc::default(), vec![Given::new("Cargo.toml".into(), Scope::Any)]);
        Inventory::take(&Search { given, shelf: Some(Arc::clone(&shelf)), ..Search::default() });
        assert_eq!(Arc::strong_count(&shelf), 1);
    }
}
