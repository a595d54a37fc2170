//! The functions that a recorder read from its guest's memory, and the images that they are of.

use std::collections::BTreeMap;

use kernray_model::{Anchor, ListedFunction, RuntimeAddress};
use rustc_hash::FxHashMap;

use super::announcement::Announcement;
use crate::stream::wire::Function;

#[derive(Default)]
pub struct Functions {
    /// The latest loads of the shared space, by their starts. None overlap.
    latest: BTreeMap<RuntimeAddress, Announcement>,
    /// By offset in each load.
    pub of_loads: FxHashMap<Announcement, Vec<ListedFunction>>,
    /// By run-time address.
    pub of_kernel: Vec<ListedFunction>,
    pub anchor: Option<Anchor>,
}

impl Functions {
    pub fn follow(&mut self, load: &Announcement) {
        let range = load.range();
        while let Some((&start, other)) = self.latest.range(..range.end).next_back()
            && other.range().end > range.start
        {
            self.latest.remove(&start);
        }
        self.latest.insert(load.start, load.clone());
    }

    pub fn add(&mut self, &Function { start, size, name }: &Function) {
        let (address, name) = (RuntimeAddress(start), name.into());
        let below = self.latest.range(..=address).next_back().map(|(_, load)| load);
        match below.filter(|load| load.range().contains(&address)) {
            Some(load) => {
                let function = ListedFunction { start: start - load.start.0, size, name };
                self.of_loads.entry(load.clone()).or_default().push(function);
            }
            None if size == 0 => self.anchor = Some(Anchor { symbol: name, address }),
            None => self.of_kernel.push(ListedFunction { start, size, name }),
        }
    }
}
