//! What a file that stays open remembers, so that asking it again reads nothing.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use kernray_model::LinkAddress;
use rustc_hash::FxHashMap;

use super::SymbolFile;
use crate::dwarf::{DwarfError, SourceLocation};
use crate::table::SymbolTable;

/// Beyond so many, the locations that were not just asked for are forgotten.
const MOST_LOCATIONS: usize = 1 << 17;

/// No lock is held while reading, which runs on rayon's threads.
#[derive(Default)]
pub struct Memo(Mutex<Known>);

#[derive(Default)]
struct Known {
    locations: FxHashMap<LinkAddress, SourceLocation>,
    error: Option<DwarfError>,
    /// The file's functions together with those of this debug file.
    joined: Option<(Weak<SymbolFile>, Arc<SymbolTable>)>,
}

impl Memo {
    /// Asks `read` only for the addresses that are new.
    pub fn locate(
        &self,
        addresses: &[LinkAddress],
        read: impl FnOnce(&[LinkAddress]) -> (Vec<SourceLocation>, Option<DwarfError>),
    ) -> (Vec<SourceLocation>, Option<DwarfError>) {
        let mut found = FxHashMap::default();
        let mut new = Vec::new();
        let known = self.known();
        for &address in addresses {
            match known.locations.get(&address) {
                Some(location) => _ = found.insert(address, location.clone()),
                None => new.push(address),
            }
        }
        drop(known);
        let (locations, error) = read(&new);
        found.extend(new.into_iter().zip(locations));
        let answers = addresses.iter().map(|address| found[address].clone()).collect();

        let mut known = self.known();
        if known.locations.len() > MOST_LOCATIONS {
            known.locations.clear();
        }
        known.locations.extend(found);
        known.error = known.error.take().or(error);
        (answers, known.error.clone())
    }

    pub fn joined(
        &self,
        debug: &Arc<SymbolFile>,
        join: impl FnOnce() -> Arc<SymbolTable>,
    ) -> Arc<SymbolTable> {
        let debug = Arc::downgrade(debug);
        let known = self.known().joined.clone().filter(|(with, _)| with.ptr_eq(&debug));
        let table = known.map_or_else(join, |(_, table)| table);
        self.known().joined = Some((debug, table.clone()));
        table
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
