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
        let Self { frames, stacks, index } = self;
        let half = FxBuildHasher.hash_one(stack) as u32;
        let is_same = |&(other, id): &(u32, StackId)| {
            let is_same = |(id, frame): (&FrameId, &Frame)| frames.values()[id.index()] == *frame;
            let known = || stacks.get(id.index());
            other == half && known().len() == stack.len() && known().iter().zip(stack).all(is_same)
        };
        if let Some(&(_, id)) = index.find(spread(half), is_same) {
            return id;
        }
        let id = stacks.push(stack.iter().map(|&frame| frames.intern(frame).into())).into();
        index.insert_unique(spread(half), (half, id), |&(half, _)| spread(half));
        id
    }

    /// Takes in another's stacks and returns their new ids, in the order of their old ones.
    pub fn absorb(&mut self, other: Self) -> Vec<StackId> {
        let Self { frames, stacks, index } = self;
        let frame_ids: Vec<FrameId> =
            other.frames.into_values().into_iter().map(|it| frames.intern(it).into()).collect();
        let mut halves = vec![0; other.stacks.len()];
        other.index.into_iter().for_each(|(half, id)| halves[id.index()] = half);
        let renumber = |(stack, half): (&[FrameId], u32)| {
            let stack = || stack.iter().map(|id| frame_ids[id.index()]);
            let is_same = |&(other, id): &(u32, StackId)| {
                other == half && stacks.get(id.index()).iter().copied().eq(stack())
            };
            let entry = index.entry(spread(half), is_same, |&(half, _)| spread(half));
            entry.or_insert_with(|| (half, stacks.push(stack()).into())).get().1
        };
        other.stacks.iter().zip(halves).map(renumber).collect()
    }

    pub fn finish(self) -> (Interner<Frame>, Jagged<FrameId>) {
        (self.frames, self.stacks)
    }
}

/// The table takes its position from one end of a hash, and its tag from the other.
fn spread(half: u32) -> u64 {
    u64::from(half) << 32 | u64::from(half)
}
