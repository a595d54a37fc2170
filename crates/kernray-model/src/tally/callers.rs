use hashbrown::HashTable;
use twox_hash::XxHash3_128;

use crate::{CallersId, FrameId, Interner, Jagged, PackedFrame};

const EMPTY: CallersId = CallersId(0);

/// Numbers distinct lists of callers, and their frames.
///
/// A list is known by its 128-bit fingerprint, so one that was seen before costs one cache miss
/// however long it is. Among a billion lists, the chance that any two share one is under 10⁻²⁰.
pub struct Callers {
    frames: Interner<PackedFrame>,
    lists: Jagged<FrameId>,
    index: HashTable<(Fingerprint, CallersId)>,
}

/// A `u128`'s alignment would waste memory.
type Fingerprint = [u32; 4];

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
        let hashed = XxHash3_128::oneshot(PackedFrame::as_bytes(callers));
        let fingerprint = [0, 32, 64, 96].map(|shift| (hashed >> shift) as u32);
        find_or_add(index, fingerprint, || {
            lists.push(callers.iter().map(|&frame| frames.intern(frame).into()))
        })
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
        let mut fingerprints = vec![Fingerprint::default(); other.lists.len()];
        other.index.into_iter().for_each(|(it, id)| fingerprints[id.index()] = it);
        let renumber = |(list, fingerprint): (&[FrameId], _)| {
            let add = || lists.push(list.iter().map(|id| frame_ids[id.index()]));
            find_or_add(index, fingerprint, add)
        };
        let others = other.lists.iter().zip(fingerprints).skip(1).map(renumber);
        std::iter::once(EMPTY).chain(others).collect()
    }

    pub fn finish(self) -> (Vec<PackedFrame>, Jagged<FrameId>) {
        (self.frames.into_values(), self.lists)
    }
}

#[inline(always)]
fn find_or_add(
    index: &mut HashTable<(Fingerprint, CallersId)>,
    fingerprint: Fingerprint,
    add: impl FnOnce() -> usize,
) -> CallersId {
    let hash = |[low, high, ..]: Fingerprint| u64::from(high) << 32 | u64::from(low);
    if let Some(&(_, id)) = index.find(hash(fingerprint), |it| it.0 == fingerprint) {
        return id;
    }
    let id = add().into();
    index.insert_unique(hash(fingerprint), (fingerprint, id), |it| hash(it.0));
    id
}
