//! The strongest check: the code in a guest's memory against the code in a file.

use std::iter::Sum;

use super::{Evidence, Strength};
use crate::file::SymbolFile;

/// How two stretches of code compare. Padding looks the same everywhere, so a byte that repeats the
/// one before it is not compared.
#[derive(Clone, Copy, Default)]
pub struct Similarity {
    pub same: usize,
    pub different: usize,
}

impl Similarity {
    pub fn of(in_file: &[u8], seen: &[u8]) -> Self {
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

/// A little of any kernel's code may be patched, or be data.
pub fn check(file: &SymbolFile, Similarity { same, different }: Similarity) -> Option<Evidence> {
    (different > same / 50 && !file.os().patches_itself)
        .then(|| Evidence::other_build(Strength::Code, "differs from the guest's code"))
}
