//! Notes the code that a guest runs, so that any file can be checked against it later.

use kernray_model::unwind::Memory;
use kernray_model::{Excerpt, RuntimeAddress};
use rustc_hash::FxHashMap;

const BLOCK: u64 = 128;
const MOST_EXCERPTS: usize = 2048;
const MOST_OVERLAYS: usize = 64;

#[derive(Default)]
pub struct CodeLog {
    /// How often each block was run, and what it held when it was last read.
    blocks: FxHashMap<u64, (u64, Vec<u8>)>,
    excerpts: usize,
    /// All that each block of an overlay has held.
    overlays: FxHashMap<u64, Vec<Vec<u8>>>,
}

impl CodeLog {
    /// The block around an address, if it never held this code. Overlays may change at any time.
    pub fn visit_overlay(
        &mut self,
        address: RuntimeAddress,
        memory: &mut dyn Memory,
    ) -> Option<Excerpt> {
        let known = self.overlays.entry(address.0 / BLOCK).or_default();
        let excerpt = Excerpt::read(memory, address, BLOCK)?;
        (known.len() < MOST_OVERLAYS && !known.contains(&excerpt.bytes)).then(|| {
            known.push(excerpt.bytes.clone());
            excerpt
        })
    }

    /// The block around an address, if it is new or has changed. Each read holds the guest up, so a
    /// block is read ever more seldom.
    pub fn visit(&mut self, address: RuntimeAddress, memory: &mut dyn Memory) -> Option<Excerpt> {
        if self.excerpts == MOST_EXCERPTS {
            return None;
        }
        let (visits, known) = self.blocks.entry(address.0 / BLOCK).or_default();
        *visits += 1;
        let excerpt = visits.is_power_of_two().then(|| Excerpt::read(memory, address, BLOCK))??;
        (excerpt.bytes != *known).then(|| {
            known.clone_from(&excerpt.bytes);
            self.excerpts += 1;
            excerpt
        })
    }
}
