//! What the plugin remembers of a translated block.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, PoisonError};

/// A translation block: instructions that run one after another.
pub struct Block {
    /// Blocks are numbered as they are first seen.
    pub number: usize,
    /// Of each instruction; never empty.
    pub addresses: &'static [u64],
    /// As in [`crate::wire::BlockCount`].
    pub code: Vec<u8>,
}

impl Block {
    /// Blocks are never freed, but one that is translated again takes no more memory.
    pub fn of(addresses: Vec<u64>, code: Vec<u8>) -> Option<&'static Self> {
        /// Code that rewrites itself would otherwise make new blocks without end.
        const MAX_VERSIONS: usize = 64;
        type Versions = Vec<&'static Block>;
        static KNOWN: LazyLock<Mutex<HashMap<&[u64], Versions>>> = LazyLock::new(Mutex::default);
        static COUNT: AtomicUsize = AtomicUsize::new(0);

        addresses.first()?;
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let versions = known.get(&addresses[..]).map_or(&[][..], Vec::as_slice);
        let find = |code: &[u8]| versions.iter().copied().find(|block| block.code == code);
        let is_full = versions.len() >= MAX_VERSIONS;
        if let Some(block) = find(&code).or_else(|| find(&[]).filter(|_| is_full)) {
            return Some(block);
        }
        let (number, code) = (COUNT.fetch_add(1, Relaxed), if is_full { Vec::new() } else { code });
        let block = Box::leak(Box::new(Self { number, addresses: addresses.leak(), code }));
        known.entry(block.addresses).or_default().push(block);
        Some(block)
    }

    pub fn length(&self) -> u64 {
        self.addresses.len() as u64
    }
}
