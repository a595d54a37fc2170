//! The strongest check: the code in a guest's memory against the code in a file.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::iter::Sum;
use std::ops::Range;

use kernray_model::{Excerpt, LinkAddress, RuntimeAddress, Shift};

use crate::CodeImage;
use crate::os::Os;

/// Fewer equal bytes could be chance, at one of many places.
pub const CONVINCING: usize = 64;
/// An excerpt that overlaps the code by less says nothing.
const LEAST_COMPARED: usize = 16;
const PIVOTS: usize = 32;

/// How two stretches of code compare. Padding looks the same everywhere, so a byte that repeats the
/// one before it is not compared.
#[derive(Clone, Copy, Default)]
pub struct Similarity {
    pub same: usize,
    pub different: usize,
}

/// A file's code, in memory. A list of symbols has none.
#[derive(PartialEq, Eq)]
pub struct Text(Vec<(LinkAddress, Vec<u8>)>);

/// How a file at a place compares with all the code that was seen there.
#[derive(Clone, Default)]
pub struct Comparison {
    /// How many blocks are the file's, and their bytes.
    pub alike: usize,
    pub similarity: Similarity,
    /// The blocks that hold other code.
    pub foreign: Vec<Range<RuntimeAddress>>,
    /// How many of those ran before any of the file's did, as a boot loader does.
    pub earlier: usize,
}

impl Similarity {
    fn of(in_file: &[u8], seen: &[u8]) -> Self {
        let (mut similarity, mut previous) = (Self::default(), None);
        for (own, seen) in in_file.iter().zip(seen) {
            if previous.replace(own) != Some(own) {
                *if own == seen { &mut similarity.same } else { &mut similarity.different } += 1;
            }
        }
        similarity
    }

    /// Programs do not patch their code, and two of them may differ by a byte.
    pub fn is_exact(self) -> bool {
        self.same > 0 && self.different == 0
    }

    /// The same code, though a kernel may have patched or relocated it.
    pub fn is_alike(self) -> bool {
        self.same > 0 && self.different <= self.same / 2
    }
}

impl Sum for Similarity {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self {
            same: a.same + b.same,
            different: a.different + b.different,
        })
    }
}

impl Text {
    pub fn of(image: &CodeImage) -> Self {
        let read = |&Range { start, end }: &Range<LinkAddress>| {
            Some((start, image.bytes(start, end.0.checked_sub(start.0)?)?))
        };
        // Any of several overlays may be in memory.
        let lasting = image.regions().iter().filter(|region| !image.is_in_overlay(region.start));
        Self(lasting.filter_map(read).collect())
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|(_, bytes)| bytes.len()).sum()
    }

    pub fn compare(&self, excerpt: &Excerpt, shift: Shift) -> Similarity {
        let compare = |(start, code): &(LinkAddress, Vec<u8>)| {
            let offset = shift.undo(excerpt.start).0.wrapping_sub(start.0).cast_signed();
            let skip = |count: i64| usize::try_from(count.max(0)).unwrap_or(usize::MAX);
            let seen = excerpt.bytes.get(skip(offset.saturating_neg())..);
            Some(Similarity::of(code.get(skip(offset)..)?, seen?))
        };
        self.0.iter().filter_map(compare).sum()
    }

    /// Every shift, in steps of `step`, at which an address could be in this code.
    pub fn shifts_to(&self, address: RuntimeAddress, step: u64, os: &Os) -> Vec<Shift> {
        let linked = self.0.iter().flat_map(|(start, bytes)| {
            let offsets = address.0.wrapping_sub(start.0) % step..bytes.len() as u64;
            offsets.step_by(step as usize).map(|offset| LinkAddress(start.0.wrapping_add(offset)))
        });
        // A kernel runs for a moment at its physical address, which is not where it stays.
        let is_lasting = |&linked: &LinkAddress| {
            (os.may_run_at)(Shift::NONE.apply(linked)) == (os.may_run_at)(address)
        };
        linked.filter(is_lasting).map(|linked| Shift::between(linked, address)).collect()
    }

    /// `seen` is in order of time. Of each block, the latest excerpt counts.
    pub fn compare_all(&self, seen: &[Excerpt], shift: Shift) -> Comparison {
        let (mut latest, mut has_run) = (BTreeMap::new(), false);
        for excerpt in seen {
            let similarity = self.compare(excerpt, shift);
            if similarity.same + similarity.different >= LEAST_COMPARED {
                has_run |= similarity.is_alike();
                latest.insert(excerpt.start, (excerpt, similarity, has_run));
            }
        }
        let (alike, foreign): (Vec<_>, Vec<_>) =
            latest.into_values().partition(|it| it.1.is_alike());
        Comparison {
            alike: alike.len(),
            similarity: alike.iter().map(|it| it.1).sum(),
            earlier: foreign.iter().filter(|&&(.., is_later)| has_run && !is_later).count(),
            foreign: foreign.iter().map(|(excerpt, ..)| excerpt.range()).collect(),
        }
    }

    /// The shift at which more of what was `seen` is this code than at any other.
    pub fn locate(&self, seen: &[Excerpt], step: u64, os: &Os) -> Option<Shift> {
        let shifts_of = |excerpt| {
            let fits = move |&shift: &Shift| self.compare(excerpt, shift).is_alike();
            self.shifts_to(excerpt.start, step, os).into_iter().filter(fits)
        };
        // The latest are the likeliest to be the kernel's.
        let pivots = seen.iter().rev().step_by(seen.len().div_ceil(PIVOTS).max(1));
        let shifts: BTreeSet<_> = pivots.flat_map(shifts_of).collect();
        let score = |shift| (Reverse(self.compare_all(seen, shift).similarity.same), shift);
        let mut ranked: Vec<_> = shifts.into_iter().take(PIVOTS * PIVOTS).map(score).collect();
        ranked.sort_unstable();
        let (&(Reverse(best), shift), rivals) = ranked.split_first()?;
        (best >= CONVINCING && rivals.first().is_none_or(|it| 2 * it.0.0 < best)).then_some(shift)
    }
}

impl Comparison {
    pub fn is_foreign(&self, address: RuntimeAddress) -> bool {
        let next = self.foreign.partition_point(|block| block.end <= address);
        self.foreign.get(next).is_some_and(|block| block.contains(&address))
    }
}
