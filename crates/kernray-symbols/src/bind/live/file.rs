//! A file that the guest may be running, with its code in memory.

use std::ops::Range;
use std::sync::Arc;

use kernray_model::{BuildId, LinkAddress, RuntimeAddress, Shift};

use crate::CodeImage;
use crate::fit::Text;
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
    pub(super) text: Text,
}

impl GuestFile {
    pub(super) fn new(code: CodeImage, placement: Option<Placement>) -> Self {
        let given_shift = placement.and_then(|placement| placement.shift_of(code.file()));
        let text = Text::of(&code);
        Self { given_shift, os: code.file().os(), cached_as: None, text, code: code.into() }
    }

    /// Where its first byte lies, as far as that is known before it runs.
    pub fn expected_start(&self) -> RuntimeAddress {
        let start = self.code.first_loaded().filter(|_| !self.os.has_kaslr);
        self.given_shift.unwrap_or_default().apply(start.unwrap_or_default())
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
        self.text.shifts_to(address, step, self.os)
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
