//! Addresses that several functions share: in overlays, and where the linker folded equal code.

use kernray_model::{Excerpt, LinkAddress, Shift};

use super::{BoundFile, Companion, Layout};
use crate::demangle::distinct;
use crate::elf::Elf;
use crate::table::Hit;

impl BoundFile {
    /// `None` outside overlays. Otherwise the functions that may have run at an address.
    pub fn overlaid_at(&self, address: LinkAddress, seen: &[Excerpt]) -> Option<Vec<Hit<'_>>> {
        let is_unmoved = matches!(self.layout, Layout::Shifted(Shift::NONE));
        self.symbols_elf()?.overlaid_at(address, if is_unmoved { seen } else { &[] })
    }

    /// A symbol for each function that may be at an address, if it is in overlays or was folded.
    pub fn candidates(&self, function: LinkAddress, address: LinkAddress) -> Option<Vec<&[u8]>> {
        let Some(hits) = self.overlaid_at(address, &[]) else {
            return self.folded(self.table().find(function)?);
        };
        hits.first()?;
        hits.iter().map(|hit| hit.names().first().copied()).collect()
    }

    /// A symbol for each function that DWARF shows to have been folded into this one.
    pub fn folded<'a>(&self, hit: Hit<'a>) -> Option<Vec<&'a [u8]>> {
        hit.has_aliases().then(|| self.dwarf()?.file.folded(hit))?
    }

    /// Where DWARF is lacking, the symbols that could be folded functions as well as aliases.
    pub fn possibly_folded<'a>(&self, hit: Hit<'a>) -> Option<Vec<&'a [u8]>> {
        let is_open = hit.has_aliases() && self.symbols_elf()?.may_be_folded();
        let symbols = is_open.then(|| distinct(hit.sized_names()))??;
        let has_line = |dwarf: Companion| {
            dwarf.file.locate(&[hit.start]).0.iter().any(|location| location.line.is_some())
        };
        (!self.dwarf().is_some_and(has_line)).then_some(symbols)
    }

    fn symbols_elf(&self) -> Option<&Elf> {
        self.split.as_ref().unwrap_or(&self.file).elf.as_ref()
    }
}
