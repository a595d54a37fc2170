//! Tells the DWARF of linked code from what is left of the code that the linker discarded.
//!
//! GNU ld and lld move all of the latter to address 0, and gold moves each section there with its
//! functions at their offsets. Firmware has real code at the same addresses, so the symbol table
//! decides. gimli itself drops the other tombstones, -1 and -2.

use std::ops::Range;

use kernray_model::LinkAddress;

use super::origin::{self, Origin};
use super::unit::{InfoOffset, Unit};
use super::{Dwarf, Symbols};
use crate::demangle::dwarf_names;
use crate::table::Hit;

/// The one section that really starts at address 0.
#[derive(Clone, Copy)]
pub struct SectionAtZero {
    pub unit: u64,
    pub end: u64,
    /// Where its last function ends.
    pub code_end: u64,
}

impl Unit<'_> {
    /// Whether a range of a `DW_TAG_subprogram` is code in the file.
    pub fn is_linked(&self, die: InfoOffset, range: &Range<u64>, symbols: Symbols) -> bool {
        if range.start > self.end_at_zero.max(1) {
            return true;
        }
        // An assembler may give a Thumb function's odd address.
        let hit = symbols().find_last(LinkAddress(range.start)).filter(|hit| hit.offset <= 1);
        // A weak function that was overridden has the same name.
        let fits = |it: &Hit| range.start > 1 || !it.has_size() || it.range().end.0 == range.end;
        hit.filter(fits).is_some_and(|hit| {
            let name = origin::names(self.file, vec![Origin::unscoped(die, self)]).next();
            hit.names().into_iter().flat_map(dwarf_names).any(|it| Some(it) == name)
        })
    }
}

impl Dwarf {
    /// `claims` are the units' ranges that start at 0, as their ends and units, shortest first.
    pub(super) fn find_section_at_zero(
        &self,
        claims: &[(u64, u64)],
        symbols: Symbols,
    ) -> Option<SectionAtZero> {
        let mut units: Vec<u64> = claims.iter().map(|&(_, unit)| unit).collect();
        units.sort_unstable();
        units.dedup();
        let section = |offset: u64, code_end: u64| {
            let &(end, unit) = claims.iter().find(|it| it.1 == offset && it.0 >= code_end)?;
            Some(SectionAtZero { unit, end, code_end })
        };
        let mut assembled = Vec::new();
        for offset in units {
            let code_end = self.with_unit(InfoOffset::own(offset), |unit| {
                let (mut code_end, mut has_functions) = (None, false);
                unit.each_subprogram(|at, die| {
                    unit.each_range(die, |range| {
                        has_functions |= range.start <= 1;
                        if range.start < unit.end_at_zero
                            && matches!(self.unit_above_zero(range.start), Ok(None))
                            && unit.is_linked(at, &range, symbols)
                        {
                            code_end = code_end.max(Some(range.end));
                        }
                    })
                })?;
                assembled.extend((unit.is_assembly() && !has_functions).then_some(offset));
                Ok(code_end)
            });
            if let Ok(Some(code_end)) = code_end {
                return section(offset, code_end);
            }
        }
        // Assembly may describe no functions. At least it does not end inside one.
        let splits_function = |end| {
            symbols().find(LinkAddress(end)).is_some_and(|hit| hit.has_size() && hit.offset > 0)
        };
        assembled.into_iter().filter_map(|it| section(it, 1)).find(|it| !splits_function(it.end))
    }
}
