//! Overlays: sections that are linked for the same addresses, and take turns there.

use std::ops::Range;

use kernray_model::{Excerpt, LinkAddress, RuntimeAddress};

use super::{Elf, Section};
use crate::table::{Hit, SymbolTable, TableBuilder};

/// A shorter match could be any function's prologue.
const LEAST_COMPARED: usize = 8;

/// A section of code that overlaps another.
pub struct Overlay {
    section: usize,
    table: SymbolTable,
}

impl Elf {
    /// The addresses of each overlay.
    pub fn overlay_ranges(&self) -> impl Iterator<Item = Range<LinkAddress>> {
        self.overlays().iter().map(|overlay| self.sections[overlay.section].range())
    }

    /// `None` outside overlays. Otherwise the function at an address in each overlay that may have
    /// run: those whose code was `seen` there, at its link address, or all if that does not tell.
    pub fn overlaid_at(&self, address: LinkAddress, seen: &[Excerpt]) -> Option<Vec<Hit<'_>>> {
        let holds = |it: &&Overlay| self.sections[it.section].range().contains(&address);
        let mut overlays: Vec<_> = self.overlays().iter().filter(holds).collect();
        overlays.first()?;
        let seen =
            seen.iter().filter(|excerpt| excerpt.range().contains(&RuntimeAddress(address.0)));
        let matches = |overlay: &Overlay, excerpt: &Excerpt| {
            self.holds_code(
                &self.sections[overlay.section],
                LinkAddress(excerpt.start.0),
                &excerpt.bytes,
            )
        };
        let is_told = |excerpt| overlays.iter().any(|overlay| matches(overlay, excerpt));
        if seen.clone().next().is_some() && seen.clone().all(is_told) {
            overlays.retain(|overlay| seen.clone().any(|excerpt| matches(overlay, excerpt)));
        }
        Some(overlays.into_iter().filter_map(|overlay| overlay.table.find(address)).collect())
    }

    /// Whether a section has these bytes, as far as it overlaps them.
    fn holds_code(&self, section: &Section, start: LinkAddress, bytes: &[u8]) -> bool {
        let first = start.max(section.address).0;
        let (into, seen) = (first - section.address.0, bytes.get((first - start.0) as usize..));
        let len = section.size.saturating_sub(into).min(seen.map_or(0, <[u8]>::len) as u64);
        let own = self.blob.read(section.offset.saturating_add(into), len).unwrap_or_default();
        section.kind != object::elf::SHT_NOBITS
            && own.len() >= LEAST_COMPARED.min(section.size as usize)
            && seen.is_some_and(|seen| seen.starts_with(&own))
    }

    fn overlays(&self) -> &[Overlay] {
        self.overlays.get_or_init(|| {
            let mut builders: Vec<Option<TableBuilder>> = Vec::new();
            for index in self.overlapping() {
                builders.resize_with(builders.len().max(index + 1), || None);
                builders[index]
                    .get_or_insert_default()
                    .add_other(self.sections[index].range().end.0, b"");
            }
            if let Some(table) = self.symbol_table().filter(|_| !builders.is_empty()) {
                self.map_symbols(table, |symbol| {
                    let builder = builders.get_mut(symbol.section_index)?.as_mut()?;
                    self.add_symbol(builder, symbol, None)
                });
            }
            let overlay = |(section, builder): (_, Option<TableBuilder>)| {
                Some(Overlay { section, table: builder?.finish() })
            };
            builders.into_iter().enumerate().filter_map(overlay).collect()
        })
    }

    /// The indices of the sections of code that overlap another, some of them twice.
    fn overlapping(&self) -> Vec<usize> {
        let code = self.sections.iter().zip(0..).filter(|(it, _)| it.is_code() && it.size > 0);
        let mut code: Vec<_> = code.map(|(section, index)| (section.range(), index)).collect();
        code.sort_by_key(|(range, _)| range.start);
        let (mut overlapping, mut furthest) = (Vec::new(), (LinkAddress(0), 0));
        for (range, index) in code {
            if range.start < furthest.0 {
                overlapping.extend([furthest.1, index]);
            }
            furthest = furthest.max((range.end, index));
        }
        overlapping
    }
}
