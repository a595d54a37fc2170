use std::iter::Peekable;
use std::vec;

use rayon::prelude::*;

use crate::{Frame, FrameId, PackedFrame};

/// Numbers frames in their order. Their ids then do not depend on how threads shared the work, and
/// those of one function lie side by side.
pub struct Numbering {
    /// The frames that have an old id, and no new one yet.
    waiting: Peekable<vec::IntoIter<(PackedFrame, u32)>>,
    latest: Option<PackedFrame>,
    frames: Vec<Frame>,
    new_ids: Vec<FrameId>,
}

impl Numbering {
    /// `known` are distinct, and in the order of their old ids.
    pub fn new(known: Vec<PackedFrame>) -> Self {
        let new_ids = vec![FrameId(0); known.len()];
        let mut waiting: Vec<_> = known.into_iter().zip(0..).collect();
        waiting.par_sort_unstable_by_key(|&(frame, _)| frame);
        Self { waiting: waiting.into_iter().peekable(), latest: None, frames: Vec::new(), new_ids }
    }

    /// Frames must be asked for in their order.
    #[inline]
    pub fn id(&mut self, frame: PackedFrame) -> FrameId {
        while let Some((known, old)) = self.waiting.next_if(|&(known, _)| known <= frame) {
            self.new_ids[old as usize] = self.push(known);
        }
        self.push(frame)
    }

    #[inline]
    fn push(&mut self, frame: PackedFrame) -> FrameId {
        if self.latest.replace(frame) != Some(frame) {
            self.frames.push(frame.unpack());
        }
        (self.frames.len() - 1).into()
    }

    /// All of the frames, and the new id for each old one.
    pub fn finish(mut self) -> (Vec<Frame>, Vec<FrameId>) {
        while let Some((known, old)) = self.waiting.next() {
            self.new_ids[old as usize] = self.push(known);
        }
        (self.frames, self.new_ids)
    }
}
