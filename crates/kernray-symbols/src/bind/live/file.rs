//! A file that the guest may be running, with its code in memory.

use std::ops::Range;
use std::sync::Arc;

use kernray_model::unwind::Memory;
use kernray_model::{BuildId, LinkAddress, RuntimeAddress, Shift};

use crate::CodeImage;
use crate::fit::Similarity;
use crate::os::Os;
use crate::search::Placement;

/// Stretches of code further apart than this are mapped apart, as boot code and a higher half are.
const WIDEST_GAP: u64 = 64 << 20;

pub struct GuestFile {
    pub code: Arc<CodeImage>,
    /// Where the user says that it lies.
    pub given_shift: Option<Shift>,
    pub(super) os: &'static Os,
    /// What it goes by in the cache, once it is there.
    pub(super) cached_as: Option<BuildId>,
    /// A list of symbols has none.
    text: Vec<(LinkAddress, Vec<u8>)>,
}

/// Some of the guest's memory.
#[derive(Hash)]
pub struct Excerpt {
    start: RuntimeAddress,
    bytes: Vec<u8>,
}

impl Excerpt {
    /// The aligned block of `len` bytes around an address.
    pub fn read(memory: &mut dyn Memory, address: RuntimeAddress, len: u64) -> Option<Self> {
        let (start, mut bytes) =
            (RuntimeAddress(address.0 - address.0 % len), vec![0; len as usize]);
        memory.read(start, &mut bytes).ok().map(|()| Self { start, bytes })
    }
}

impl GuestFile {
    pub(super) fn new(code: CodeImage, placement: Option<Placement>) -> Self {
        let given_shift = placement.and_then(|placement| placement.shift_of(code.file()));
        let read = |&Range { start, end }: &Range<LinkAddress>| {
            Some((start, code.bytes(start, end.0.checked_sub(start.0)?)?))
        };
        let text = code.regions().iter().filter_map(read).collect();
        Self { given_shift, os: code.file().os(), cached_as: None, text, code: code.into() }
    }

    /// Where its first byte lies, as far as that is known before it runs.
    pub fn expected_start(&self) -> RuntimeAddress {
        let start = self.code.first_loaded().filter(|_| !self.os.has_kaslr);
        self.given_shift.unwrap_or_default().apply(start.unwrap_or_default())
    }

    pub(super) fn code_len(&self) -> usize {
        self.text.iter().map(|(_, bytes)| bytes.len()).sum()
    }

    pub(super) fn has_same_code(&self, other: &Self) -> bool {
        self.text == other.text
    }

    pub(super) fn holds(&self, address: RuntimeAddress, shift: Shift) -> bool {
        self.code.contains(shift.undo(address))
    }

    /// Every shift at which an address could be in its code.
    pub(super) fn shifts_to(&self, address: RuntimeAddress) -> Vec<Shift> {
        if let Some(shift) = self.given_shift {
            return Vec::from_iter(self.holds(address, shift).then_some(shift));
        }
        let step = (self.os.load_step)(self.code.arch().map(|arch| arch.family));
        let linked = self.text.iter().flat_map(|(start, bytes)| {
            let offsets = address.0.wrapping_sub(start.0) % step..bytes.len() as u64;
            offsets.step_by(step as usize).map(|offset| LinkAddress(start.0.wrapping_add(offset)))
        });
        // A kernel runs for a moment at its physical address, which is not where it stays.
        let is_lasting = |&linked: &LinkAddress| {
            (self.os.may_run_at)(Shift::NONE.apply(linked)) == (self.os.may_run_at)(address)
        };
        linked.filter(is_lasting).map(|linked| Shift::between(linked, address)).collect()
    }

    pub(super) fn compare(&self, excerpt: &Excerpt, shift: Shift) -> Similarity {
        let compare = |(start, code): &(LinkAddress, Vec<u8>)| {
            let offset = shift.undo(excerpt.start).0.wrapping_sub(start.0).cast_signed();
            let skip = |count: i64| usize::try_from(count.max(0)).unwrap_or(usize::MAX);
            let seen = excerpt.bytes.get(skip(offset.saturating_neg())..);
            Some(Similarity::of(code.get(skip(offset)..)?, seen?))
        };
        self.text.iter().filter_map(compare).sum()
    }

    /// The run-time addresses of the code that is mapped together with the code at an address.
    pub(super) fn extent_around(
        &self,
        address: RuntimeAddress,
        shift: Shift,
    ) -> Range<RuntimeAddress> {
        let linked = shift.undo(address);
        let is_near = |region: &&Range<LinkAddress>| {
            region.contains(&linked) || region.start.0.abs_diff(linked.0) < WIDEST_GAP
        };
        let near = || self.code.regions().iter().filter(is_near);
        let (start, end) = (near().map(|it| it.start).min(), near().map(|it| it.end).max());
        shift.apply(start.unwrap_or(linked))..shift.apply(end.unwrap_or(linked))
    }
}
