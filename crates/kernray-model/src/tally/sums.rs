use std::hash::{BuildHasher, Hash, Hasher};

use hashbrown::HashTable;
use rayon::prelude::*;
use rustc_hash::FxBuildHasher;

use super::Packed;
use crate::query::Weight;
use crate::{CallersId, EventId, TaskId};

const BATCH: usize = 256;

/// All that tells summed samples apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub leaf: Packed,
    pub callers: CallersId,
    pub task: TaskId,
    pub event: EventId,
}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let whose = self.task.0 ^ self.event.0.rotate_right(8);
        state.write_u64(u64::from(self.callers.0) << 32 | u64::from(whose));
        self.leaf.hash(state);
    }
}

#[derive(Default)]
pub struct Sums {
    /// Looked up together, so that the processor waits for several misses at once.
    pending: Vec<(u64, Key, Weight)>,
    sums: Vec<(Key, Weight)>,
    index: HashTable<u32>,
}

fn hash(key: &Key) -> u64 {
    FxBuildHasher.hash_one(key)
}

impl Sums {
    #[inline]
    pub fn add(&mut self, key: Key, weight: Weight) {
        self.pending.push((hash(&key), key, weight));
        if self.pending.len() == BATCH {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let Self { pending, sums, index } = self;
        if index.capacity() < sums.len() + pending.len() {
            // Filling a new table reads the keys in order, where growing this one would jump about.
            *index = HashTable::with_capacity(2 * (sums.len() + BATCH));
            for ((key, _), place) in sums.iter().zip(0..) {
                index.insert_unique(hash(key), place, |&it| hash(&sums[it as usize].0));
            }
        }
        // Reading each likely match, with nothing waiting on it, fetches them all side by side.
        let mut likely = [0; BATCH];
        for (likely, &(hash, ..)) in likely.iter_mut().zip(&*pending) {
            *likely = index.find(hash, |_| true).copied().unwrap_or(0);
        }
        let fetched = likely.iter().filter_map(|&place| sums.get(place as usize));
        std::hint::black_box(
            fetched.fold(0, |all, (key, sum)| all ^ key.task.0 ^ sum.samples as u32),
        );

        for ((hashed, key, weight), likely) in pending.drain(..).zip(likely) {
            if let Some((_, sum)) = sums.get_mut(likely as usize).filter(|it| it.0 == key) {
                *sum += weight;
                continue;
            }
            let is_same = |&it: &u32| sums[it as usize].0 == key;
            let entry = index.entry(hashed, is_same, |&it| hash(&sums[it as usize].0));
            let place = *entry.or_insert(sums.len() as u32).get();
            match sums.get_mut(place as usize) {
                Some((_, sum)) => *sum += weight,
                None => sums.push((key, weight)),
            }
        }
    }

    /// Takes in another's sums under new keys, and frees their old place as it goes.
    pub fn absorb(&mut self, other: Self, renew: impl Fn(Key) -> Key) {
        const PORTION: usize = 1 << 14;
        let Self { pending, mut sums, index } = other;
        drop(index);
        pending.into_iter().for_each(|(_, key, weight)| self.add(renew(key), weight));
        while !sums.is_empty() {
            let portion = sums.drain(sums.len().saturating_sub(PORTION)..);
            portion.for_each(|(key, weight)| self.add(renew(key), weight));
            sums.shrink_to_fit();
        }
    }

    /// In the order of their leaves.
    pub fn into_sorted(mut self) -> Vec<(Key, Weight)> {
        self.flush();
        drop(self.index);
        self.sums.par_sort_unstable_by_key(|(key, _)| key.leaf);
        self.sums
    }
}
