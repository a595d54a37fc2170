//! Finds the unit that holds an address.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::OnceLock;

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::discarded::SectionAtZero;
use super::sections::Sections;
use super::unit::{InfoOffset, Unit};
use super::{Dwarf, DwarfError, Result, Symbols};
use crate::once::racing;

pub struct Index {
    /// From `.debug_aranges`.
    listed: UnitRanges,
    /// From the units that it leaves out, which with clang are all. Read when first needed.
    unlisted: OnceLock<(UnitRanges, Option<DwarfError>)>,
    has_code_at_zero: bool,
    at_zero: OnceLock<Option<SectionAtZero>>,
}

struct UnitRanges {
    /// By their starts. They may overlap.
    sorted: Vec<UnitRange>,
    /// The ends and units of those that start at 0, of which all but one are of discarded code.
    at_zero: Vec<(u64, u64)>,
}

struct UnitRange {
    range: Range<u64>,
    unit: u64,
    /// The greatest end of this range and of all before it.
    max_end: u64,
}

impl UnitRanges {
    fn new(mut ranges: Vec<(Range<u64>, u64)>) -> Self {
        // Of the units that claim one function, the linker kept the first one's copy.
        ranges.sort_unstable_by_key(|(range, unit)| (range.start, Reverse(*unit)));
        let at_zero = ranges.drain(..ranges.partition_point(|(range, _)| range.start == 0));
        let at_zero = at_zero.map(|(range, unit)| (range.end, unit)).collect();
        let mut max_end = 0;
        let with_max_end = |(range, unit): (Range<u64>, u64)| {
            max_end = range.end.max(max_end);
            UnitRange { range, unit, max_end }
        };
        Self { sorted: ranges.into_iter().map(with_max_end).collect(), at_zero }
    }

    fn unit_at(&self, address: u64) -> Option<u64> {
        let before = &self.sorted[..self.sorted.partition_point(|it| it.range.start <= address)];
        let mut near = before.iter().rev().take_while(|it| it.max_end > address);
        near.find(|it| it.range.contains(&address)).map(|it| it.unit)
    }
}

impl Index {
    /// Units after any damage to the table count as left out of it.
    pub fn of_aranges(sections: &Sections, has_code_at_zero: bool) -> Self {
        let mut ranges = Vec::new();
        let mut headers = sections.shared(None).debug_aranges.headers();
        while let Ok(Some(header)) = headers.next() {
            let (unit, mut entries) = (header.debug_info_offset().0 as u64, header.entries());
            while let Ok(Some(entry)) = entries.next() {
                if entry.address() > 0 || has_code_at_zero {
                    ranges.push((entry.range().begin..entry.range().end, unit));
                }
            }
        }
        Self {
            listed: UnitRanges::new(ranges),
            unlisted: OnceLock::new(),
            has_code_at_zero,
            at_zero: OnceLock::new(),
        }
    }

    /// Known once an address has been found in it.
    pub fn section_at_zero(&self) -> Option<SectionAtZero> {
        *self.at_zero.get()?
    }
}

impl Dwarf {
    pub(super) fn unit_at(&self, address: u64, symbols: Symbols) -> Result<Option<u64>> {
        let unit = self.unit_above_zero(address)?;
        if unit.is_some() || !self.index.has_code_at_zero {
            return Ok(unit);
        }
        let section = racing(&self.index.at_zero, || {
            let unlisted = self.index.unlisted.get().map_or(&[][..], |it| &it.0.at_zero);
            let mut claims = [&self.index.listed.at_zero, unlisted].concat();
            claims.sort_unstable();
            self.find_section_at_zero(&claims, symbols)
        });
        Ok(section.filter(|section| address < section.end).map(|section| section.unit))
    }

    /// Goes by the ranges that do not start at address 0.
    pub(super) fn unit_above_zero(&self, address: u64) -> Result<Option<u64>> {
        if let Some(unit) = self.index.listed.unit_at(address) {
            return Ok(Some(unit));
        }
        let (ranges, error) = racing(&self.index.unlisted, || self.read_unlisted());
        match (ranges.unit_at(address), error) {
            (None, Some(error)) => Err(error.clone()),
            (unit, _) => Ok(unit),
        }
    }

    fn read_unlisted(&self) -> (UnitRanges, Option<DwarfError>) {
        let listed: FxHashSet<u64> = self.index.listed.sorted.iter().map(|it| it.unit).collect();
        let ranges_of = |&offset: &u64| {
            let head = self.sections.info.unit_head(offset)?;
            let (unit, mut ranges) =
                (Unit::parse(self, InfoOffset::own(offset), &head)?, Vec::new());
            let root = unit.unit.entry(unit.unit.root_offset())?;
            unit.each_range(&root, |range| ranges.push((range, offset)))?;
            Ok(ranges)
        };
        let unlisted = self.sections.info.offsets().par_iter().filter(|it| !listed.contains(it));
        let results: Vec<Result<_>> = unlisted.map(ranges_of).collect();
        let error = results.iter().find_map(|result| result.as_ref().err().cloned());
        (UnitRanges::new(results.into_iter().flatten().flatten().collect()), error)
    }
}
