//! Code that a program moves to huge pages, by mapping an anonymous copy over it.
//!
//! Linux records no `munmap`, so a JIT compiler that reuses a closed library's addresses looks much
//! the same. A copy counts only over the executable, which is never closed, or in whole huge pages.

use std::ops::Range;

use kernray_model::{FileOffset, ImageId, Mapping, RuntimeAddress};

use crate::address_space::Builder;

const HUGE_PAGE: u64 = 2 << 20;

pub struct Layout<'a> {
    pub space: &'a Builder<u64>,
    pub mappings: &'a [Mapping],
    pub executable: Option<ImageId>,
}

impl Layout<'_> {
    /// What an anonymous range is a copy of.
    pub fn original_of(&self, copy: &Range<RuntimeAddress>) -> Option<Mapping> {
        let over = self.at(copy.start.0).filter(|it| it.offset.is_some());
        let original = match over {
            Some(it) if Some(it.image) == self.executable && copy.end <= it.range.end => it,
            _ if !is_huge(copy) => return None,
            Some(it) if copy.end.0 - HUGE_PAGE < it.range.end.0 => it,
            Some(_) => return None,
            // In a process that was already running, only the code around the copy is the file's.
            None => {
                self.at(copy.start.0.checked_sub(1)?).filter(|it| it.range.end == copy.start)?
            }
        };
        extended(original, copy)
    }

    /// The copy that ends where the rest of a file's code begins.
    pub fn copy_before(&self, rest: &Mapping) -> Option<Mapping> {
        let copy = self.at(rest.range.start.0.checked_sub(1)?)?;
        let is_copy = copy.offset.is_none() && copy.range.end == rest.range.start;
        extended(rest, &copy.range).filter(|_| is_copy && is_huge(&copy.range))
    }

    fn at(&self, address: u64) -> Option<&Mapping> {
        let byte = RuntimeAddress(address)..RuntimeAddress(address.checked_add(1)?);
        Some(&self.mappings[self.space.covering(&byte)? as usize])
    }
}

fn is_huge(range: &Range<RuntimeAddress>) -> bool {
    !range.is_empty() && (range.start.0 | range.end.0).is_multiple_of(HUGE_PAGE)
}

/// A file's mapping, if it reached over another range.
fn extended(file: &Mapping, range: &Range<RuntimeAddress>) -> Option<Mapping> {
    let distance = range.start.0.wrapping_sub(file.range.start.0).cast_signed();
    let offset = Some(FileOffset(file.offset?.0.checked_add_signed(distance)?));
    Some(Mapping { range: range.clone(), offset, ..*file })
}
