//! What the plugin remembers of a translated block.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::counting::Counter;
use crate::lock;

/// Code that rewrites itself would otherwise make new blocks without end.
const MAX_VERSIONS: usize = 64;
/// How many of the blocks that start before an address are searched for it.
const NEIGHBOURS: usize = 16;

/// The blocks with each first and last address, the latest last. A search reads only these keys.
static KNOWN: Mutex<BTreeMap<(u64, u64), Vec<&Block>>> = Mutex::new(BTreeMap::new());

/// A translation block: instructions that run one after another.
pub struct Block {
    /// Of each instruction; never empty.
    pub addresses: &'static [u64],
    /// As in [`crate::wire::BlockCount`].
    pub code: Vec<u8>,
    pub runs: Counter,
}

impl Block {
    /// Blocks are never freed, but one that is translated again takes no more memory.
    pub fn of(addresses: Vec<u64>, code: Vec<u8>, max_cpus: usize) -> Option<&'static Self> {
        let mut known = lock(&KNOWN);
        let versions = known.entry((*addresses.first()?, *addresses.last()?)).or_default();
        let alike = || versions.iter().copied().filter(|block| block.addresses == addresses);
        let find = |code: &[u8]| alike().find(|block| block.code == code);
        let is_full = alike().count() >= MAX_VERSIONS;
        if let Some(block) = find(&code).or_else(|| find(&[]).filter(|_| is_full)) {
            return Some(block);
        }
        let (code, runs) = (if is_full { Vec::new() } else { code }, Counter::new(max_cpus));
        let block = Box::leak(Box::new(Self { addresses: addresses.leak(), code, runs }));
        versions.push(block);
        Some(block)
    }

    pub fn all() -> Vec<&'static Self> {
        lock(&KNOWN).values().flatten().copied().collect()
    }

    /// The block that goes on furthest after the instruction at an address.
    pub fn going_on_after(address: u64) -> Option<&'static Self> {
        let known = lock(&KNOWN);
        let before = known.range(..=(address, u64::MAX)).rev().take(NEIGHBOURS);
        let around = before.filter(|((_, last), _)| *last > address);
        let blocks = around.filter_map(|(_, versions)| versions.last().copied());
        let rests = blocks.filter_map(|block| Some((block, block.after(address)?.len())));
        rests.max_by_key(|(_, length)| *length).map(|(block, _)| block)
    }

    /// The instructions after the one at an address, if there are any.
    pub fn after(&self, address: u64) -> Option<&'static [u64]> {
        let rest = &self.addresses[self.addresses.binary_search(&address).ok()? + 1..];
        (!rest.is_empty()).then_some(rest)
    }

    pub fn length(&self) -> u64 {
        self.addresses.len() as u64
    }
}
