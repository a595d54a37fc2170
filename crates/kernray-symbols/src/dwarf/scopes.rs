//! Finds the inlined calls that hold each of a unit's addresses, in one walk over its entries.

use gimli::{Abbreviation, DebuggingInformationEntry, EntriesRaw, constants as dw};

use super::lines::{Position, within};
use super::origin::Entry;
use super::sections::Slice;
use super::unit::{Unit, Value};
use super::{Flaw, Result};

/// Rust and C++ nest a hundred deep, and each inlined call becomes a frame of every sample in it.
const DEEPEST: usize = 1024;

/// One place where a function was inlined.
pub struct Call {
    pub origin: Entry,
    /// Where the call stands in the caller's source.
    pub position: Position,
    /// `None` if the caller is the real function.
    caller: Option<usize>,
}

pub struct Scopes {
    calls: Vec<Call>,
    /// For each address, the innermost of the calls.
    innermost: Vec<Option<usize>>,
}

impl Scopes {
    /// Innermost first.
    pub fn calls_at(&self, address: usize) -> impl Iterator<Item = &Call> {
        let call = |index: Option<usize>| Some(&self.calls[index?]);
        std::iter::successors(call(self.innermost[address]), move |inner| call(inner.caller))
    }
}

/// What the walk is inside of.
#[derive(Clone, Copy)]
enum Inside {
    /// Code that holds none of the addresses, or no code at all.
    Nothing,
    Function,
    Call(usize),
}

/// `addresses` are sorted.
pub fn find(unit: &Unit, addresses: &[u64]) -> Result<Scopes> {
    let mut scopes = Scopes { calls: Vec::new(), innermost: vec![None; addresses.len()] };
    let mut entries = unit.unit.entries_raw(None)?;
    let mut entry = DebuggingInformationEntry::null();
    // One for each entry whose children are being walked.
    let mut open = Vec::new();
    while !entries.is_empty() {
        let Some(abbreviation) = entries.read_abbreviation()? else {
            open.pop();
            continue;
        };
        let mut inside = open.last().copied().unwrap_or(Inside::Nothing);
        match (abbreviation.tag(), inside) {
            (dw::DW_TAG_subprogram, _) if has_code(abbreviation) => {
                entries.read_attributes(abbreviation.attributes(), &mut entry.attrs)?;
                let is_hit = scopes.claim(unit, &entry, addresses, None)?;
                inside = if is_hit { Inside::Function } else { Inside::Nothing };
            }
            (dw::DW_TAG_inlined_subroutine, Inside::Function | Inside::Call(_)) => {
                entries.read_attributes(abbreviation.attributes(), &mut entry.attrs)?;
                let next = scopes.calls.len();
                let caller = if let Inside::Call(caller) = inside { Some(caller) } else { None };
                inside = Inside::Nothing;
                if scopes.claim(unit, &entry, addresses, Some(next))? {
                    scopes.calls.push(call(unit, &entry, caller)?);
                    inside = Inside::Call(next);
                }
            }
            (tag, _) if abbreviation.has_children() && holds_no_function(tag, unit) => {
                if leap(unit, &mut entries, abbreviation)? {
                    continue;
                }
            }
            _ => entries.skip_attributes(abbreviation.attributes())?,
        }
        if abbreviation.has_children() {
            if open.len() == DEEPEST {
                return Err(Flaw::Damaged(format!("its entries are nested over {DEEPEST} deep")));
            }
            open.push(inside);
        }
    }
    Ok(scopes)
}

impl Scopes {
    /// Gives the addresses that an entry covers to `call`, and says whether there were any.
    fn claim<'a>(
        &mut self,
        unit: &Unit<'a>,
        entry: &DebuggingInformationEntry<Slice<'a>>,
        addresses: &[u64],
        call: Option<usize>,
    ) -> Result<bool> {
        let mut is_hit = false;
        unit.each_range(entry, |range| {
            let covered = within(addresses, range);
            is_hit |= !covered.is_empty();
            self.innermost[covered].fill(call);
        })?;
        Ok(is_hit)
    }
}

fn call(
    unit: &Unit,
    entry: &DebuggingInformationEntry<Slice>,
    caller: Option<usize>,
) -> Result<Call> {
    let origin = entry.attr_value(dw::DW_AT_abstract_origin).and_then(|to| unit.referred_to(to));
    let origin = origin.ok_or_else(|| Flaw::Damaged("an inlined call is of no function".into()))?;
    let position = Position::of(entry, dw::DW_AT_call_file, dw::DW_AT_call_line);
    Ok(Call { origin, position, caller })
}

fn has_code(abbreviation: &Abbreviation) -> bool {
    let mut names = abbreviation.attributes().iter().map(|attribute| attribute.name());
    names.any(|name| name == dw::DW_AT_low_pc || name == dw::DW_AT_ranges)
}

fn holds_no_function(tag: dw::DwTag, unit: &Unit) -> bool {
    match tag {
        dw::DW_TAG_structure_type | dw::DW_TAG_union_type | dw::DW_TAG_enumeration_type => {
            unit.is_c
        }
        dw::DW_TAG_subroutine_type | dw::DW_TAG_inlined_subroutine => true,
        _ => false,
    }
}

/// Steps over an entry's attributes, and also over its children if it says where they end, as
/// GCC's do. Most of a kernel's entries are the members of structures.
fn leap<'u, 'a>(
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
