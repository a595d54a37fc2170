//! Code that was read from memory, and which of its functions the recording has been told.

use std::sync::Arc;

use kernray_model::{LinkAddress, RuntimeAddress};
use rustc_hash::FxHashSet;

use crate::CodeImage;
use crate::live::Change;

pub struct Seen {
    /// Its addresses are those that it runs at.
    pub code: Arc<CodeImage>,
    listed: FxHashSet<LinkAddress>,
}

impl Seen {
    pub fn new(code: CodeImage) -> Self {
        Self { code: code.into(), listed: FxHashSet::default() }
    }

    /// Has the function at an address saved, unless it is. Few of a kernel's are ever needed.
    pub fn list(&mut self, address: u64, changes: &mut Vec<Change>) {
        let hit = self.code.table().find(LinkAddress(address));
        if let Some(hit) = hit.filter(|hit| self.listed.insert(hit.start))
            && let Some(name) = hit.names().first()
        {
            let extent = RuntimeAddress(hit.start.0)..RuntimeAddress(hit.range().end.0);
            changes.push(Change::Function(extent, String::from_utf8_lossy(name).into()));
        }
    }
}
