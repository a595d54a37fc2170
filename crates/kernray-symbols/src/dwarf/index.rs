//! Finds the unit that holds an address or an entry.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::OnceLock;

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::origin::Entry;
use super::sections::Sections;
use super::unit::Unit;
use super::{Dwarf, Flaw, Result};
use crate::once::racing;

pub struct Index {
    /// From `.debug_aranges`.
    listed: Spans,
    /// From the units that it leaves out, which with clang are all. Read when first needed.
    unlisted: OnceLock<(Spans, Option<Flaw>)>,
    /// Where the units start, in the file and in its supplement.
    offsets: [OnceLock<Vec<u64>>; 2],
}

/// Stretches of code, sorted by their starts. They may overlap.
struct Spans(Vec<Span>);

struct Span {
    range: Range<u64>,
    unit: u64,
    /// The furthest end of this span and of all before it.
    reach: u64,
}

impl Spans {
    fn new(mut ranges: Vec<(Range<u64>, u64)>) -> Self {
        // Of the units that claim one function, the linker kept the first one's copy.
        ranges.sort_unstable_by_key(|(range, unit)| (range.start, Reverse(*unit)));
        let mut reach = 0;
        let span = |(range, unit): (Range<u64>, u64)| {
            reach = range.end.max(reach);
            Span { range, unit, reach }
        };
        Self(ranges.into_iter().map(span).collect())
    }

    fn unit_at(&self, address: u64) -> Option<u64> {
        let before = &self.0[..self.0.partition_point(|span| span.range.start <= address)];
        let mut near = before.iter().rev().take_while(|span| span.reach > address);
        near.find(|span| span.range.contains(&address)).map(|span| span.unit)
    }
}

impl Index {
    /// Units after any damage to the table count as left out of it.
    pub fn of_table(sections: &Sections, has_code_at_zero: bool) -> Self {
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
        Self { listed: Spans::new(ranges), unlisted: OnceLock::new(), offsets: Default::default() }
    }

    pub fn unit_at(&self, dwarf: &Dwarf, address: u64) -> Result<Option<u64>> {
        if let Some(unit) = self.listed.unit_at(address) {
            return Ok(Some(unit));
        }
        let (spans, flaw) = racing(&self.unlisted, || self.read_unlisted(dwarf));
        match (spans.unit_at(address), flaw) {
            (None, Some(flaw)) => Err(flaw.clone()),
            (unit, _) => Ok(unit),
        }
    }

    fn read_unlisted(&self, dwarf: &Dwarf) -> (Spans, Option<Flaw>) {
        let listed: FxHashSet<u64> = self.listed.0.iter().map(|span| span.unit).collect();
        let ranges_of = |&offset: &u64| {
            let head = dwarf.sections.info.unit_head(offset)?;
            let (unit, mut ranges) = (Unit::parse(dwarf, false, offset, &head)?, Vec::new());
            let root = unit.unit.entry(unit.unit.root_offset())?;
            unit.each_range(&root, |range| ranges.push((range, offset)))?;
            Ok(ranges)
        };
        let offsets = self.offsets[0].get_or_init(|| dwarf.sections.info.offsets());
        let unlisted = offsets.par_iter().filter(|offset| !listed.contains(offset));
        let results: Vec<Result<_>> = unlisted.map(ranges_of).collect();
        let flaw = results.iter().find_map(|result| result.as_ref().err().cloned());
        (Spans::new(results.into_iter().flatten().flatten().collect()), flaw)
    }

    pub fn unit_of(&self, dwarf: &Dwarf, entry: Entry) -> Result<u64> {
        let info = &dwarf.sections_of(entry.in_supplement)?.info;
        let offsets = self.offsets[usize::from(entry.in_supplement)].get_or_init(|| info.offsets());
        let before = &offsets[..offsets.partition_point(|&start| start <= entry.offset)];
        Ok(*before.last().ok_or(gimli::Error::OffsetOutOfBounds(entry.offset))?)
    }
}
