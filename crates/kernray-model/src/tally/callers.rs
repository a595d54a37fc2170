use std::hash::{Hash, Hasher};

use hashbrown::HashTable;
use rustc_hash::FxHasher;

use super::Packed;
use crate::{CallersId, Frame, FrameId, Interner, Jagged};

const EMPTY: CallersId = CallersId(0);

/// Numbers distinct lists of callers, and their frames.
///
/// A list is hashed whole, so one that was seen before costs one lookup however long it is.
pub struct Callers {
    frames: Interner<Packed>,
    lists: Jagged<FrameId>,
    /// Each list with half of its hash, so that growing the table does not walk the lists.
    index: HashTable<(u32, CallersId)>,
}

impl Default for Callers {
    fn default() -> Self {
        Self {
            frames: Interner::default(),
            lists: [[]].into_iter().collect(),
            index: HashTable::new(),
        }
    }
}

impl Callers {
    #[inline]
    pub fn frame(&mut self, frame: Packed) -> FrameId {
        self.frames.intern(frame).into()
    }

    #[inline]
    pub fn intern(&mut self, callers: &[Frame]) -> CallersId {
        if callers.is_empty() { EMPTY } else { self.look_up(callers) }
    }

    fn look_up(&mut self, callers: &[Frame]) -> CallersId {
        let Self { frames, lists, index } = self;
        let packed = || callers.iter().map(|&frame| Packed::from(frame));
        let mut hasher = FxHasher::default();
        packed().for_each(|frame| frame.hash(&mut hasher));
        let half = hasher.finish() as u32;
        let is_same = |&(other, id): &(u32, CallersId)| {
            let known = || lists.get(id.index()).iter().map(|id| frames.values()[id.index()]);
            other == half && known().eq(packed())
        };
        if let Some(&(_, id)) = index.find(spread(half), is_same) {
            return id;
        }
        let id = lists.push(packed().map(|frame| frames.intern(frame).into())).into();
        index.insert_unique(spread(half), (half, id), |&(half, _)| spread(half));
        id
    }

    /// Takes in another's frames and lists, and returns the new id for each of their old ones.
    pub fn absorb(&mut self, other: Self) -> (Vec<FrameId>, Vec<CallersId>) {
        let frame_ids: Vec<_> =
            other.frames.into_values().into_iter().map(|frame| self.frame(frame)).collect();
        let Self { lists, index, .. } = self;
        let mut halves = vec![0; other.lists.len()];
        other.index.into_iter().for_each(|(half, id)| halves[id.index()] = half);
        let renumber = |(list, half): (&[FrameId], u32)| {
            let list = || list.iter().map(|id| frame_ids[id.index()]);
            let is_same = |&(other, id): &(u32, CallersId)| {
                other == half && lists.get(id.index()).iter().copied().eq(list())
            };
            let entry = index.entry(spread(half), is_same, |&(half, _)| spread(half));
            entry.or_insert_with(|| (half, lists.push(list()).into())).get().1
        };
        let others = other.lists.iter().zip(halves).skip(1).map(renumber);
        let list_ids = std::iter::once(EMPTY).chain(others).collect();
        (frame_ids, list_ids)
    }

    pub fn finish(self) -> (Vec<Packed>, Jagged<FrameId>) {
        (self.frames.into_values(), self.lists)
    }
}

/// The table takes its position from one end of a hash, and its tag from the other.
fn spread(half: u32) -> u64 {
    u64::from(half) << 32 | u64::from(half)
}
