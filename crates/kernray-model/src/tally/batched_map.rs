use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

/// So many keys are looked up together.
pub const BATCH: usize = 256;

/// A hash map that keeps its entries in the order in which they came, and is too large for the
/// processor's cache. It takes keys in batches, so that their cache misses overlap.
#[derive(Default)]
pub struct BatchedMap<K, V> {
    entries: Vec<(K, V)>,
    /// At most a quarter full, with linear probing. A slot has one more than an entry's index in the
    /// bits that `mask` covers, and part of its hash in the others; 0 is free.
    slots: Vec<u32>,
    mask: u32,
}

impl<K: Hash + Eq + Copy, V: Default + Copy> BatchedMap<K, V> {
    /// Calls `visit` with the position of each of at most [`BATCH`] items, and its key's index and value.
    #[inline]
    pub fn find_all<T>(
        &mut self,
        batch: &[T],
        key: impl Fn(&T) -> &K,
        mut visit: impl FnMut(usize, u32, &mut V),
    ) {
        if self.slots.len() < 4 * (self.entries.len() + BATCH) {
            self.grow();
        }
        // These two loops do not branch on what they load, so their cache misses overlap.
        let (mut hashes, mut indices) = ([0; BATCH], [0; BATCH]);
        for ((item, hashed), index) in batch.iter().zip(&mut hashes).zip(&mut indices) {
            *hashed = hash(key(item));
            *index = (self.slots[self.home(*hashed)] & self.mask).saturating_sub(1);
        }
        let (mut others, mut count) = ([0; BATCH], 0);
        for (at, (item, &index)) in batch.iter().zip(&indices).enumerate() {
            let is_at_home = self.entries.get(index as usize).is_some_and(|it| it.0 == *key(item));
            others[count % BATCH] = at;
            count += usize::from(!is_at_home);
        }
        for &at in &others[..count] {
            indices[at] = self.find(key(&batch[at]), hashes[at]) as u32;
        }
        for (at, &index) in indices[..batch.len()].iter().enumerate() {
            visit(at, index, &mut self.entries[index as usize].1);
        }
    }

    #[inline]
    fn find(&mut self, key: &K, hashed: u32) -> usize {
        let mut at = self.home(hashed);
        while let slot @ 1.. = self.slots[at] {
            let index = (slot & self.mask) as usize - 1;
            if (slot ^ hashed) & !self.mask == 0 && self.entries[index].0 == *key {
                return index;
            }
            at = self.home(at as u32 + 1);
        }
        self.entries.push((*key, V::default()));
        self.slots[at] = hashed & !self.mask | self.entries.len() as u32;
        self.entries.len() - 1
    }

    #[inline]
    fn home(&self, hashed: u32) -> usize {
        (hashed & self.mask) as usize
    }

    #[cold]
    fn grow(&mut self) {
        let len = (2 * self.slots.len()).max(8 * BATCH);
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

#[inline]
fn hash(key: &impl Hash) -> u32 {
    FxBuildHasher.hash_one(key) as u32
}
