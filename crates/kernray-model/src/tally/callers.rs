use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use crate::{CallersId, FrameId, Interner, Jagged, PackedFrame};

const EMPTY: CallersId = CallersId(0);

/// Numbers distinct lists of callers, and their frames.
///
/// A list is hashed whole, so one that was seen before costs one lookup however long it is.
pub struct Callers {
    frames: Interner<PackedFrame>,
    lists: Jagged<FrameId>,
    /// Each list with half of its hash, so that growing the table does not walk the lists.
    index: HashTable<(u32, CallersId)>,
}

impl Default for Callers {
    fn default() -> Self {
        let (frames, index) = Default::default();
        Self { frames, lists: [[]].into_iter().collect(), index }
    }
}

impl Callers {
    #[inline]
    pub fn intern(&mut self, callers: &[PackedFrame]) -> CallersId {
        if callers.is_empty() { EMPTY } else { self.look_up(callers) }
    }

    fn look_up(&mut self, callers: &[PackedFrame]) -> CallersId {
        let Self { frames, lists, index } = self;
        let half = FxBuildHasher.hash_one(callers) as u32;
        let is_same = |&(other, id): &(u32, CallersId)| {
            let is_same = |(id, frame): (&FrameId, _)| frames.get_index(id.index()) == Some(frame);
            let known = || lists.get(id.index());
            other == half
                && known().len() == callers.len()
                && known().iter().zip(callers).all(is_same)
        };
        if let Some(&(_, id)) = index.find(spread(half), is_same) {
            return id;
        }
        let id = lists.push(callers.iter().map(|&frame| frames.intern(frame).into())).into();
        index.insert_unique(spread(half), (half, id), |&(half, _)| spread(half));
        id
    }

    /// Has a frame numbered although no list holds it.
    pub fn mention(&mut self, frame: PackedFrame) {
        self.frames.intern(frame);
    }

    /// Takes in another's lists, and returns the new id for each old one.
    pub fn absorb(&mut self, other: Self) -> Vec<CallersId> {
        let Self { frames, lists, index } = self;
        let frame_ids: Vec<FrameId> =
            other.frames.iter().map(|&frame| frames.intern(frame).into()).collect();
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
        std::iter::once(EMPTY).chain(others).collect()
    }

    pub fn finish(self) -> (Vec<PackedFrame>, Jagged<FrameId>) {
        (self.frames.into_values(), self.lists)
    }
}

/// hashbrown takes the bucket from the low bits of a hash, and its tag from the high ones.
fn spread(half: u32) -> u64 {
    u64::from(half) << 32 | u64::from(half)
}
