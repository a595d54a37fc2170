//! Finds the inlined calls that hold each of a unit's addresses, in one walk over its DIEs.

use std::rc::Rc;

use gimli::{Abbreviation, EntriesRaw, constants as dw};
use kernray_model::Line;

use super::lines::Position;
use super::sections::Slice;
use super::unit::{Die, InfoOffset, Unit, Value, is_subprogram_with_code};
use super::{DwarfError, Result, Symbols};

/// Rust and C++ nest a hundred deep, and each inlined call becomes a frame of every sample in it.
const DEEPEST: usize = 1024;

/// A `DW_TAG_inlined_subroutine`.
#[derive(Clone)]
pub struct Call {
    pub origin: InfoOffset,
    /// Where the call stands in the caller's source.
    pub line: Option<Line>,
}

/// The calls at each of the sorted `addresses`, innermost first.
pub fn find(unit: &Unit, addresses: &[u64], symbols: Symbols) -> Result<Vec<Rc<[Call]>>> {
    let mut chains = vec![Rc::default(); addresses.len()];
    let (mut dies, mut die) = (unit.unit.entries_raw(None)?, Die::null());
    // For each ancestor, the calls that it lies in; `None` if it holds none of the addresses.
    let mut ancestors: Vec<Option<Rc<[Call]>>> = Vec::new();
    while !dies.is_empty() {
        let offset = dies.next_offset();
        let Some(abbreviation) = dies.read_abbreviation()? else {
            ancestors.pop();
            continue;
        };
        let (tag, mut chain) = (abbreviation.tag(), ancestors.last().cloned().flatten());
        let is_call = tag == dw::DW_TAG_inlined_subroutine && chain.is_some();
        if is_call || is_subprogram_with_code(abbreviation) {
            dies.read_attributes(abbreviation.attributes(), &mut die.attrs)?;
            let mut covered = Vec::new();
            unit.each_range(&die, |range| {
                let first = addresses.partition_point(|&address| address < range.start);
                let count = addresses[first..].iter().take_while(|&&it| it < range.end).count();
                if count > 0
                    && (is_call || unit.is_linked(unit.info_offset(offset), &range, symbols))
                {
                    covered.push(first..first + count);
                }
            })?;
            chain = match chain.filter(|_| is_call) {
                _ if covered.is_empty() => None,
                Some(outer) => Some([&[call(unit, &die)?], &*outer].concat().into()),
                None => Some(Rc::default()),
            };
            for indices in covered {
                chains[indices].fill(chain.clone().unwrap_or_default());
            }
        } else if !abbreviation.has_children() || !holds_no_function(tag, unit) {
            dies.skip_attributes(abbreviation.attributes())?;
        } else if skip_to_sibling(unit, &mut dies, abbreviation)? {
            continue;
        }
        if abbreviation.has_children() {
            if ancestors.len() == DEEPEST {
                let cause = format!("its entries are nested over {DEEPEST} deep");
                return Err(DwarfError::Damaged(cause));
            }
            ancestors.push(chain);
        }
    }
    Ok(chains)
}

fn call(unit: &Unit, die: &Die) -> Result<Call> {
    let origin = die.attr_value(dw::DW_AT_abstract_origin).and_then(|to| unit.referred_to(to));
    let lost = || DwarfError::Damaged("an inlined call is of no function".into());
    let line = unit.line(Position::of(die, dw::DW_AT_call_file, dw::DW_AT_call_line));
    Ok(Call { origin: origin.ok_or_else(lost)?, line })
}

fn holds_no_function(tag: dw::DwTag, unit: &Unit) -> bool {
    match tag {
        dw::DW_TAG_structure_type | dw::DW_TAG_union_type | dw::DW_TAG_enumeration_type => {
            unit.is_c()
        }
        dw::DW_TAG_subroutine_type | dw::DW_TAG_inlined_subroutine => true,
        _ => false,
    }
}

/// Steps over a DIE's attributes, and also over its children if it says where they end, as
/// GCC's do. Most of a kernel's DIEs are the members of structures.
fn skip_to_sibling<'u, 'a>(
    unit: &'u Unit<'a>,
    entries: &mut EntriesRaw<'u, Slice<'a>>,
    abbreviation: &Abbreviation,
) -> Result<bool> {
    let Some((last, others)) = abbreviation.attributes().split_last() else { return Ok(false) };
    entries.skip_attributes(others)?;
    match entries.read_attribute(*last)?.raw_value() {
        Value::UnitRef(end) if last.name() == dw::DW_AT_sibling && end > entries.next_offset() => {
            *entries = unit.unit.entries_raw(Some(end))?;
            Ok(true)
        }
        _ => Ok(false),
    }
}
