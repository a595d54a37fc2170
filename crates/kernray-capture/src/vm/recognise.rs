//! Tells which file the guest is running, and at what address, by the code in its memory.
//!
//! That one piece of evidence finds a KASLR offset, a kernel that has moved itself, and the program
//! of an address space, and needs no knowledge of the kernel.

use std::hash::BuildHasher;

use kernray_model::Shift;
use kernray_model::unwind::Memory;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::image::{Excerpt, Image, Likeness};

/// How much is compared to confirm a place, and how much to find one.
const GLANCE: u64 = 256;
const STUDY: u64 = 4096;
/// Fewer equal bytes could be chance, where a file was linked and anywhere else.
const LEAST_IN_PLACE: usize = 8;
const LEAST_ELSEWHERE: usize = 64;
const SURVEYED_PAGES: u64 = 16;
const MOST_STRANGERS: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Placed {
    pub image: usize,
    pub shift: Shift,
}

/// Kernels patch their own code. Programs do not, and two of them may differ by a byte.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Tolerance {
    Exact,
    Patched,
}

impl Tolerance {
    fn allows(self, Likeness { same, different }: Likeness) -> bool {
        same > 0 && (different == 0 || self == Self::Patched && different <= same / 2)
    }
}

#[derive(Default)]
pub struct Recogniser {
    /// Hashes of code that is in none of the files, which need not be searched for again.
    strangers: FxHashSet<u64>,
}

impl Recogniser {
    /// What lies at an address: `expected` if that still fits, or else the one best fit.
    pub fn identify(
        &mut self,
        images: &[Image],
        address: u64,
        expected: Option<Placed>,
        tolerance: Tolerance,
        memory: &mut dyn Memory,
    ) -> Option<Placed> {
        let Some(glance) = Excerpt::read(memory, address, GLANCE) else { return expected };
        let likeness = |it: &Placed, excerpt| images[it.image].likeness(excerpt, it.shift);
        let fits = |placed: &Placed| tolerance.allows(likeness(placed, &glance));
        let hash = FxBuildHasher.hash_one((&glance, tolerance));
        if expected.as_ref().is_some_and(fits) || self.strangers.contains(&hash) {
            return expected.filter(fits);
        }

        let places = images.iter().enumerate().flat_map(|(index, image)| {
            image.shifts_to(address).into_iter().map(move |shift| Placed { image: index, shift })
        });
        let likely: Vec<_> = places.filter(fits).collect();
        if likely.is_empty() {
            if self.strangers.len() == MOST_STRANGERS {
                self.strangers.clear();
            }
            self.strangers.insert(hash);
            return None;
        }
        let study = Excerpt::read(memory, address, STUDY);
        let study = study.as_ref().unwrap_or(&glance);
        best(images, likely.iter().map(|it| (*it, likeness(it, study))), tolerance)
    }
}

fn best(
    images: &[Image],
    fits: impl Iterator<Item = (Placed, Likeness)>,
    tolerance: Tolerance,
) -> Option<Placed> {
    let is_convincing = |&(Placed { image, shift }, likeness): &(Placed, Likeness)| {
        let is_in_place = shift == images[image].given_shift.unwrap_or(Shift::NONE);
        let least = if is_in_place { LEAST_IN_PLACE } else { LEAST_ELSEWHERE };
        tolerance.allows(likeness) && likeness.same >= least
    };
    let fits: Vec<_> = fits.filter(is_convincing).collect();
    let score = |likeness: &Likeness| likeness.same.saturating_sub(likeness.different);
    let top = fits.iter().map(|(_, likeness)| score(likeness)).max()?;
    let mut winners = fits.iter().filter(|(_, it)| score(it) == top).map(|&(placed, _)| placed);
    let first = winners.next()?;
    let is_copy = |other: Placed| {
        other.shift == first.shift && images[other.image].has_same_code(&images[first.image])
    };
    winners.all(is_copy).then_some(first)
}

/// Whether a program's code is still where it was seen.
pub fn is_still_at(
    images: &[Image],
    placed: Placed,
    address: u64,
    memory: &mut dyn Memory,
) -> bool {
    let likeness = |glance| images[placed.image].likeness(&glance, placed.shift);
    Excerpt::read(memory, address, GLANCE).is_some_and(|it| Tolerance::Exact.allows(likeness(it)))
}

/// Whether most of a kernel lies at a shift, and not just the page of `address`.
pub fn is_all_at(image: &Image, address: u64, shift: Shift, memory: &mut dyn Memory) -> bool {
    let alike = survey(image, address, shift, memory).filter(|&it| Tolerance::Patched.allows(it));
    alike.count() as u64 >= SURVEYED_PAGES / 4
}

/// Whether the guest has the same code as a file. A little may be patched, or be data.
pub fn is_same_build(image: &Image, address: u64, shift: Shift, memory: &mut dyn Memory) -> bool {
    let (same, different) = survey(image, address, shift, memory)
        .fold((0, 0), |(same, different), page| (same + page.same, different + page.different));
    different <= same / 50
}

/// Compares pages from all over the code around an address, as far as they can be read.
fn survey(
    image: &Image,
    address: u64,
    shift: Shift,
    memory: &mut dyn Memory,
) -> impl Iterator<Item = Likeness> {
    let extent = image.extent_around(address, shift);
    let step = (extent.end.saturating_sub(extent.start) / SURVEYED_PAGES).max(STUDY);
    let pages = extent.step_by(step as usize).filter(move |&address| image.holds(address, shift));
    pages.filter_map(move |it| Some(image.likeness(&Excerpt::read(memory, it, STUDY)?, shift)))
}
