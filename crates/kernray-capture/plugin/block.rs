//! What the plugin remembers of a translated block.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, PoisonError};

/// A translation block: instructions that run one after another.
pub struct Block {
    /// Blocks are numbered as they are first seen.
    pub number: usize,
    /// Of each instruction; never empty.
    pub addresses: &'static [u64],
}

impl Block {
    /// Blocks are never freed, but one that is translated again takes no more memory.
    pub fn of(addresses: Vec<u64>) -> Option<&'static Self> {
        static KNOWN: LazyLock<Mutex<HashMap<&[u64], &Block>>> = LazyLock::new(Mutex::default);
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(block) = known.get(&addresses[..]) {
            return Some(block);
        }
        addresses.first()?;
        let block = Box::leak(Box::new(Self { number: known.len(), addresses: addresses.leak() }));
        known.insert(block.addresses, block);
        Some(block)
    }

    pub fn length(&self) -> u64 {
        self.addresses.len() as u64
    }
}
