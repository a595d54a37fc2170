use std::hash::Hash;
use std::ops::Deref;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

/// Numbers distinct values in the order in which they are first seen.
#[derive(Clone)]
pub struct Interner<T>(IndexSet<T, FxBuildHasher>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(IndexSet::default())
    }
}

impl<T: Hash + Eq> Interner<T> {
    #[inline]
    pub fn intern(&mut self, value: T) -> usize {
        self.0.insert_full(value).0
    }

    pub fn into_values(self) -> Vec<T> {
        self.0.into_iter().collect()
    }
}

impl<T> Deref for Interner<T> {
    type Target = IndexSet<T, FxBuildHasher>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
