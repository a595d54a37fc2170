//! Keeps symbol files for whoever needs them next: a view that resolves again and again, or another
//! guest with the same kernel.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::SystemTime;

use kernray_model::BuildId;
use rustc_hash::FxHashMap;

use super::Placement;
use crate::file::SymbolFile;
use crate::rejection::Rejection;

/// A file is let go once nothing has asked for it in so many rounds.
const MOST_IDLE_ROUNDS: u32 = 32;

#[derive(Default)]
pub struct FileCache {
    /// Each with the number of rounds since it was last asked for.
    slots: Mutex<FxHashMap<Version, (Arc<Slot>, u32)>>,
}

/// A file that is replaced or grows, as a program or a perf map may, is another file.
#[derive(PartialEq, Eq, Hash)]
pub struct Version {
    pub path: PathBuf,
    /// These two tell apart the files that a recording holds on each loading of a module.
    pub placement: Option<Placement>,
    pub build_id: Option<BuildId>,
    pub len: u64,
    pub modified: Option<SystemTime>,
}

/// What was learnt of one file.
#[derive(Default)]
pub struct Slot {
    pub file: OnceLock<Result<Arc<SymbolFile>, Rejection>>,
    pub hash: OnceLock<BuildId>,
}

impl FileCache {
    pub fn end_round(&self) {
        self.slots().retain(|_, (_, idle)| {
            *idle += 1;
            *idle <= MOST_IDLE_ROUNDS
        });
    }

    pub fn slot(&self, version: Version) -> Arc<Slot> {
        let mut slots = self.slots();
        let (slot, idle) = slots.entry(version).or_default();
        *idle = 0;
        slot.clone()
    }

    fn slots(&self) -> MutexGuard<'_, FxHashMap<Version, (Arc<Slot>, u32)>> {
        self.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
