use std::hash::{BuildHasher, Hash};

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

/// Numbers distinct values in the order in which they are first seen.
pub struct Interner<T> {
    values: Vec<T>,
    index: HashTable<u32>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: Vec::new(), index: HashTable::new() }
    }
}

impl<T: Hash + Eq> Interner<T> {
    #[inline]
    pub fn intern(&mut self, value: T) -> usize {
        self.get(&value).unwrap_or_else(|| self.add(value))
    }

    fn add(&mut self, value: T) -> usize {
        let Self { values, index } = self;
        let id = values.len();
        values.push(value);
        let hash = |&id: &u32| FxBuildHasher.hash_one(&values[id as usize]);
        index.insert_unique(hash(&(id as u32)), id as u32, hash);
        id
    }

    #[inline]
    pub fn get(&self, value: &T) -> Option<usize> {
        let is_same = |&id: &u32| self.values[id as usize] == *value;
        self.index.find(FxBuildHasher.hash_one(value), is_same).map(|&id| id as usize)
    }

    pub fn values(&self) -> &[T] {
        &self.values
    }

    pub fn into_values(self) -> Vec<T> {
        self.values
    }
}
