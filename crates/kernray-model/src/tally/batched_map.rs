use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

/// So many keys are looked up together.
pub const BATCH: usize = 256;

/// A hash map that keeps its entries in the order in which they came, and is too large for the
/// processor's cache. It takes keys in batches, so that it can prefetch them.
#[derive(Default)]
pub struct BatchedMap<K, V> {
    entries: Vec<(K, V)>,
    /// At most half full, with linear probing. A slot has one more than an entry's index in the
    /// bits that `mask` covers, and part of its hash in the others; 0 is free.
    slots: Vec<u32>,
    mask: u32,
}

impl<K: Hash + Eq + Copy, V: Default + Copy> BatchedMap<K, V> {
    /// Calls `visit` with the value of each of at most [`BATCH`] items, and its key's index and
    /// value in the map.
    #[inline]
    pub fn find_all(&mut self, batch: &[(K, V)], mut visit: impl FnMut(V, u32, &mut V)) {
        if self.slots.len() < 2 * (self.entries.len() + BATCH) {
            self.grow();
        }
        let hashes = &mut [0; BATCH][..batch.len()];
        for (hashed, (key, _)) in hashes.iter_mut().zip(batch) {
            *hashed = hash(key);
            prefetch(&self.slots[self.home(*hashed)]);
        }
        for &hashed in &*hashes {
            let likely = (self.slots[self.home(hashed)] & self.mask).saturating_sub(1);
            if let Some((key, value)) = self.entries.get(likely as usize) {
                prefetch(key);
                prefetch(value);
            }
        }
        for (&(key, value), &hashed) in batch.iter().zip(&*hashes) {
            let index = self.find(key, hashed);
            visit(value, index as u32, &mut self.entries[index].1);
        }
    }

    #[inline(always)]
    fn find(&mut self, key: K, hashed: u32) -> usize {
        let mut at = self.home(hashed);
        while let slot @ 1.. = self.slots[at] {
            let index = (slot & self.mask) as usize - 1;
            if (slot ^ hashed) & !self.mask == 0 && self.entries[index].0 == key {
                return index;
            }
            at = self.home(at as u32 + 1);
        }
        self.entries.push((key, V::default()));
        self.slots[at] = hashed & !self.mask | self.entries.len() as u32;
        self.entries.len() - 1
    }

    #[inline(always)]
    fn home(&self, hashed: u32) -> usize {
        (hashed & self.mask) as usize
    }

    #[cold]
    fn grow(&mut self) {
        let len = (2 * self.slots.len()).max(4 * BATCH);
        self.slots.clear();
        self.slots.resize(len, 0);
        self.mask = (len - 1) as u32;
        for ((key, _), number) in self.entries.iter().zip(1..) {
            let hashed = hash(key);
            let mut at = self.home(hashed);
            while self.slots[at] != 0 {
                at = self.home(at as u32 + 1);
            }
            self.slots[at] = hashed & !self.mask | number;
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn into_entries(self) -> Vec<(K, V)> {
        self.entries
    }
}

#[inline(always)]
fn hash(key: &impl Hash) -> u32 {
    FxBuildHasher.hash_one(key) as u32
}

/// Stable Rust has the instruction only for x86. Elsewhere a load serves, less well.
#[inline(always)]
fn prefetch<T: Copy>(item: &T) {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse"))]
    // SAFETY: the processor has SSE, and a prefetch has no effect that a program can see.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(item).cast());
    }
    #[cfg(not(all(target_arch = "x86_64", target_feature = "sse")))]
    std::hint::black_box(*item);
}
