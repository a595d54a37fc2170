//! A file that the guest may be running, and how like the guest's memory its code is.

use std::ops::Range;
use std::sync::Arc;

use kernray_model::unwind::Memory;
use kernray_model::{LinkAddress, RuntimeAddress, Shift};
use kernray_symbols::{CodeImage, Placement};

/// Code is moved by whole pages, and Linux by far more.
const PAGE: u64 = 4 << 10;
const LINUX_ALIGNMENT: u64 = 64 << 10;
/// Stretches of code further apart than this are mapped apart, as boot code and a higher half are.
const WIDEST_GAP: u64 = 64 << 20;

pub struct Image {
    pub code: Arc<CodeImage>,
    /// Where the user says that it lies.
    pub given_shift: Option<Shift>,
    pub is_linux: bool,
    /// Its code by link address. A list of symbols has none.
    text: Vec<(u64, Vec<u8>)>,
}

/// Some of the guest's memory.
#[derive(Hash)]
pub struct Excerpt {
    start: u64,
    bytes: Vec<u8>,
}

/// Padding looks the same everywhere, so a byte that repeats the one before it is not compared.
#[derive(Clone, Copy, Default)]
pub struct Likeness {
    pub same: usize,
    pub different: usize,
}

impl Excerpt {
    /// The aligned block of `len` bytes around an address.
    pub fn read(memory: &mut dyn Memory, address: u64, len: u64) -> Option<Self> {
        let (start, mut bytes) = (address - address % len, vec![0; len as usize]);
        memory.read(RuntimeAddress(start), &mut bytes).ok().map(|()| Self { start, bytes })
    }
}

impl Image {
    pub fn new(code: CodeImage, placement: Option<Placement>) -> Self {
        let given_shift = placement.map(|placement| match placement {
            Placement::Shifted(shift) => shift,
            Placement::At(start) => Shift::between(code.first_loaded().unwrap_or_default(), start),
        });
        let read = |&Range { start, end }: &Range<LinkAddress>| {
            Some((start.0, code.bytes(start, end.0.checked_sub(start.0)?)?))
        };
        let text = code.regions().iter().filter_map(read).collect();
        Self { given_shift, is_linux: code.is_linux(), text, code: code.into() }
    }

    pub fn code_len(&self) -> usize {
        self.text.iter().map(|(_, bytes)| bytes.len()).sum()
    }

    pub fn has_same_code(&self, other: &Self) -> bool {
        self.text == other.text
    }

    pub fn holds(&self, address: u64, shift: Shift) -> bool {
        self.code.contains(shift.undo(RuntimeAddress(address)))
    }

    /// Every shift at which an address could be in its code.
    pub fn shifts_to(&self, address: u64) -> Vec<Shift> {
        if let Some(shift) = self.given_shift {
            return Vec::from_iter(self.holds(address, shift).then_some(shift));
        }
        let step = if self.is_linux { LINUX_ALIGNMENT } else { PAGE };
        let places = self.text.iter().flat_map(|(start, bytes)| {
            let offsets = address.wrapping_sub(*start) % step..bytes.len() as u64;
            offsets.step_by(step as usize).map(|offset| start.wrapping_add(offset))
        });
        // Linux runs for a moment at its physical address, which is not where it stays.
        let stays = |&place: &u64| !self.is_linux || is_high(place) == is_high(address);
        places.filter(stays).map(|place| Shift(address.wrapping_sub(place))).collect()
    }

    pub fn likeness(&self, excerpt: &Excerpt, shift: Shift) -> Likeness {
        let linked = shift.undo(RuntimeAddress(excerpt.start)).0;
        let mut likeness = Likeness::default();
        for (start, code) in &self.text {
            let offset = linked.wrapping_sub(*start).cast_signed();
            let skip = |count: i64| usize::try_from(count.max(0)).unwrap_or(usize::MAX);
            let own = code.get(skip(offset)..).unwrap_or_default();
            let theirs = excerpt.bytes.get(skip(offset.saturating_neg())..).unwrap_or_default();
            let mut previous = None;
            for (own, theirs) in own.iter().zip(theirs) {
                if previous.replace(own) != Some(own) {
                    *if own == theirs { &mut likeness.same } else { &mut likeness.different } += 1;
                }
            }
        }
        likeness
    }

    /// The run-time addresses of the code that is mapped together with the code at an address.
    pub fn extent_around(&self, address: u64, shift: Shift) -> Range<u64> {
        let linked = shift.undo(RuntimeAddress(address)).0;
        let is_near = |region: &&Range<LinkAddress>| {
            region.contains(&LinkAddress(linked)) || region.start.0.abs_diff(linked) < WIDEST_GAP
        };
        let near = || self.code.regions().iter().filter(is_near);
        let (start, end) = (near().map(|it| it.start).min(), near().map(|it| it.end).max());
        let running = |address: Option<_>| shift.apply(address.unwrap_or(LinkAddress(linked))).0;
        running(start)..running(end)
    }
}

/// Whether an address is where Linux keeps itself, with 32 bits or with 64.
fn is_high(address: u64) -> bool {
    address >> 63 == 1 || address >> 30 == 3
}
