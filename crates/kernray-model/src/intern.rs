use std::hash::{BuildHasher, Hash};

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use crate::{Frame, FrameId, Jagged, StackId};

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
    pub fn intern(&mut self, value: T) -> usize {
        let Self { values, index } = self;
        let hash = FxBuildHasher.hash_one(&value);
        if let Some(&id) = index.find(hash, |&id| values[id as usize] == value) {
            return id as usize;
        }
        let id = values.len();
        values.push(value);
        index.insert_unique(hash, id as u32, |&id| FxBuildHasher.hash_one(&values[id as usize]));
        id
    }

    pub fn values(&self) -> &[T] {
        &self.values
    }

    pub fn into_values(self) -> Vec<T> {
        self.values
    }
}

/// Numbers distinct frames and stacks.
///
/// A stack is hashed whole, so one that was seen before costs one lookup however deep it is.
#[derive(Default)]
pub struct StackInterner {
    frames: Interner<Frame>,
    stacks: Jagged<FrameId>,
    /// Each stack with half of its hash, so that growing the table does not walk the stacks.
    index: HashTable<(u32, StackId)>,
}

impl StackInterner {
    #[inline]
    pub fn intern(&mut self, stack: &[Frame]) -> StackId {
        let spread = |half: u32| u64::from(half) << 32 | u64::from(half);
        let half = FxBuildHasher.hash_one(stack) as u32;
        let same = |&(other, id): &(u32, StackId)| {
            let frames = self.frames.values();
            other == half
                && self.stacks.get(id.index()).iter().map(|id| &frames[id.index()]).eq(stack)
        };
        if let Some(&(_, id)) = self.index.find(spread(half), same) {
            return id;
        }
        let id =
            self.stacks.push(stack.iter().map(|&frame| self.frames.intern(frame).into())).into();
        self.index.insert_unique(spread(half), (half, id), |&(half, _)| spread(half));
        id
    }

    /// Takes in another's stacks and returns their new ids, in the order of their old ones.
    pub fn absorb(&mut self, other: Self) -> Vec<StackId> {
        let (frames, stacks) = (other.frames.into_values(), other.stacks);
        let mut scratch = Vec::new();
        let renumber = |stack: &[FrameId]| {
            scratch.clear();
            scratch.extend(stack.iter().map(|&id| frames[id]));
            self.intern(&scratch)
        };
        stacks.iter().map(renumber).collect()
    }

    pub fn finish(self) -> (Interner<Frame>, Jagged<FrameId>) {
        (self.frames, self.stacks)
    }
}
