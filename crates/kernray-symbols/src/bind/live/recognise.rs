//! Tells which file the guest is running, and at what address, by the code in its memory.
//!
//! That one piece of evidence finds a KASLR offset, a kernel that has moved itself, and the program
//! of an address space, and needs no knowledge of the kernel.

use std::hash::BuildHasher;

use kernray_model::unwind::Memory;
use kernray_model::{Excerpt, RuntimeAddress, Shift};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::Loaded;
use super::file::GuestFile;
use crate::fit::{CONVINCING, Similarity};
use crate::os::PAGE;

/// How much is compared to confirm a place. Finding one takes a page.
const BLOCK: u64 = 256;
/// Fewer equal bytes could be chance, even where a file was linked.
const LEAST_IN_PLACE: usize = 8;
const SURVEYED_PAGES: u64 = 16;
const MOST_UNKNOWN: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Tolerance {
    Exact,
    Patched,
}

impl Tolerance {
    fn allows(self, similarity: Similarity) -> bool {
        if self == Self::Exact { similarity.is_exact() } else { similarity.is_alike() }
    }
}

#[derive(Default)]
pub struct Recogniser {
    /// Hashes of code that is in none of the files, which need not be searched for again.
    unknown: FxHashSet<u64>,
}

impl Recogniser {
    /// What lies at an address: `expected` if that still fits, or else the one best fit.
    pub fn identify(
        &mut self,
        files: &[GuestFile],
        address: RuntimeAddress,
        expected: Option<Loaded>,
        tolerance: Tolerance,
        memory: &mut dyn Memory,
    ) -> Option<Loaded> {
        let Some(block) = Excerpt::read(memory, address, BLOCK) else { return expected };
        let compare = |it: &Loaded, excerpt| files[it.file].text.compare(excerpt, it.shift);
        let fits = |loaded: &Loaded| tolerance.allows(compare(loaded, &block));
        let hash = FxBuildHasher.hash_one((&block, tolerance));
        if expected.as_ref().is_some_and(fits) || self.unknown.contains(&hash) {
            return expected.filter(fits);
        }
        let possible = files.iter().enumerate().flat_map(|(index, file)| {
            file.shifts_to(address).into_iter().map(move |shift| Loaded { file: index, shift })
        });
        let likely: Vec<_> = possible.filter(fits).collect();
        if likely.is_empty() {
            if self.unknown.len() == MOST_UNKNOWN {
                self.unknown.clear();
            }
            self.unknown.insert(hash);
            return None;
        }
        let page = Excerpt::read(memory, address, PAGE);
        let page = page.as_ref().unwrap_or(&block);
        best(files, likely.iter().map(|it| (*it, compare(it, page))), tolerance)
    }
}

/// The one that beats all others.
fn best(
    files: &[GuestFile],
    fits: impl Iterator<Item = (Loaded, Similarity)>,
    tolerance: Tolerance,
) -> Option<Loaded> {
    let is_convincing = |&(Loaded { file, shift }, similarity): &(Loaded, Similarity)| {
        let is_in_place = shift == files[file].given_shift.unwrap_or(Shift::NONE);
        let least = if is_in_place { LEAST_IN_PLACE } else { CONVINCING };
        tolerance.allows(similarity) && similarity.same >= least
    };
    let fits: Vec<_> = fits.filter(is_convincing).collect();
    let score = |it: &Similarity| it.same.saturating_sub(it.different);
    let top = fits.iter().map(|(_, similarity)| score(similarity)).max()?;
    let mut tied = fits.iter().filter(|(_, it)| score(it) == top).map(|&(loaded, _)| loaded);
    let first = tied.next()?;
    let is_copy = |other: Loaded| {
        other.shift == first.shift && files[other.file].text == files[first.file].text
    };
    tied.all(is_copy).then_some(first)
}

impl GuestFile {
    /// Whether a program's code is still where it was seen.
    pub(super) fn is_still_at(
        &self,
        address: RuntimeAddress,
        shift: Shift,
        memory: &mut dyn Memory,
    ) -> bool {
        Excerpt::read(memory, address, BLOCK)
            .is_some_and(|it| self.text.compare(&it, shift).is_exact())
    }

    /// Whether most of a kernel lies at a shift, and not just the page of `address`.
    pub(super) fn is_all_at(
        &self,
        address: RuntimeAddress,
        shift: Shift,
        memory: &mut dyn Memory,
    ) -> bool {
        let extent = self.extent_around(address, shift);
        let step = (extent.end.0.saturating_sub(extent.start.0) / SURVEYED_PAGES).max(PAGE);
        let pages = (extent.start.0..extent.end.0).step_by(step as usize).map(RuntimeAddress);
        let pages = pages
            .filter(|&it| self.holds(it, shift))
            .filter_map(|it| Excerpt::read(memory, it, PAGE));
        let alike = pages.filter(|page| self.text.compare(page, shift).is_alike());
        alike.count() as u64 >= SURVEYED_PAGES / 4
    }
}
