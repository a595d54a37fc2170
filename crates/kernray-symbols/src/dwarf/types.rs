//! Types and variables by name. Units are indexed only until the name has turned up, which for a
//! kernel's main structures is soon.

use std::sync::{Mutex, MutexGuard, PoisonError};

use gimli::{Operation, RunTimeEndian, UnitOffset, constants as dw};
use kernray_model::{Interner, LinkAddress};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::origin::Origin;
use super::sections::Slice;
use super::unit::{Die, InfoOffset, Unit, Value};
use super::{Dwarf, Result};
use crate::demangle::demangle;
use crate::types::{Member, Source, Type, TypeId, Variable};

const UNITS_AT_ONCE: usize = 16;

pub struct DwarfTypes {
    dwarf: Dwarf,
    index: Mutex<NameIndex>,
    /// A DIE and, in an array, one of its dimensions.
    ids: Mutex<Interner<(InfoOffset, usize)>>,
    /// Each costs the reading of a unit.
    described: Mutex<FxHashMap<usize, Option<Type>>>,
}

#[derive(Default)]
struct NameIndex {
    /// The first of each name, with an enumerator's value or a variable's address.
    entries: FxHashMap<(Namespace, String), (InfoOffset, u64)>,
    units_read: usize,
}

type Entry = ((Namespace, String), (InfoOffset, u64));

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Namespace {
    Tag,
    Typedef,
    Enumerator,
    Variable,
    /// Of a variable, with no address.
    Declaration,
}

impl DwarfTypes {
    pub fn new(dwarf: Dwarf) -> Self {
        let (index, ids, described) = Default::default();
        Self { dwarf, index, ids, described }
    }

    fn id(&self, die: InfoOffset, dimension: usize) -> TypeId {
        TypeId(lock(&self.ids).intern((die, dimension)))
    }

    fn find(&self, namespace: Namespace, name: &str) -> Option<(TypeId, u64)> {
        let (key, mut index) = ((namespace, name.to_owned()), lock(&self.index));
        let mut batches =
            self.dwarf.sections.info.offsets()[index.units_read..].chunks(UNITS_AT_ONCE);
        while !index.entries.contains_key(&key) {
            let units = batches.next()?;
            let read = |&unit: &u64| self.dwarf.with_unit(InfoOffset::own(unit), entries_of);
            let found: Vec<_> = units.par_iter().map(read).collect();
            for (key, entry) in found.into_iter().flatten().flatten() {
                index.entries.entry(key).or_insert(entry);
            }
            index.units_read += units.len();
        }
        let (die, number) = index.entries[&key];
        Some((self.id(die, 0), number))
    }

    fn read(&self, unit: &Unit, at: UnitOffset, dimension: usize) -> Option<Type> {
        let die = unit.unit.entry(at).ok()?;
        let (size, target) = (number(&die, dw::DW_AT_byte_size), self.type_of(unit, &die));
        Some(match die.tag() {
            dw::DW_TAG_base_type | dw::DW_TAG_enumeration_type => {
                let is_signed = matches!(
                    die.attr_value(dw::DW_AT_encoding),
                    Some(Value::Encoding(dw::DW_ATE_signed | dw::DW_ATE_signed_char))
                );
                Type::Integer { size: size?, is_signed }
            }
            dw::DW_TAG_pointer_type | dw::DW_TAG_reference_type => {
                Type::Pointer { size: size.unwrap_or(unit.unit.address_size().into()), target }
            }
            dw::DW_TAG_array_type => {
                let lens: Vec<_> = descendants(unit, at, &[]).iter().map(array_len).collect();
                let inner = || self.id(unit.info_offset(at), dimension + 1);
                let element = if dimension + 1 < lens.len() { inner() } else { target? };
                Type::Array { element, len: lens.get(dimension).copied().unwrap_or(0) }
            }
            tag if is_struct(tag) => {
                let name = name_of(unit, &die).unwrap_or_default();
                let Some(size) = size else { return Some(Type::Declared(name)) };
                // The variants of a Rust enum count as the members of a union.
                let dies = descendants(unit, at, &[dw::DW_TAG_variant_part, dw::DW_TAG_variant]);
                let members = dies.iter().filter_map(|die| self.member(unit, die)).collect();
                Type::Struct { name, size, members }
            }
            dw::DW_TAG_typedef
            | dw::DW_TAG_const_type
            | dw::DW_TAG_volatile_type
            | dw::DW_TAG_restrict_type
            | dw::DW_TAG_atomic_type
            | dw::DW_TAG_variable => Type::Alias(target?),
            _ => return None,
        })
    }

    /// A variable's definition may leave its type to its declaration.
    fn type_of(&self, unit: &Unit, die: &Die) -> Option<TypeId> {
        let names = [dw::DW_AT_type, dw::DW_AT_specification, dw::DW_AT_abstract_origin];
        Some(self.id(unit.referred_to(names.into_iter().find_map(|it| die.attr_value(it))?)?, 0))
    }

    fn member<'a>(&self, unit: &Unit<'a>, die: &Die<'a>) -> Option<Member> {
        if !matches!(die.tag(), dw::DW_TAG_member | dw::DW_TAG_inheritance)
            || die.has_attr(dw::DW_AT_declaration)
        {
            return None;
        }
        let byte = match die.attr_value(dw::DW_AT_data_member_location) {
            Some(Value::Exprloc(location)) => sum(unit, location)?,
            Some(value) => value.udata_value()?,
            None => 0,
        };
        let bits = number(die, dw::DW_AT_bit_size).unwrap_or(0);
        // Before DWARF 4, bits are counted from the most significant one of a word.
        let within = match number(die, dw::DW_AT_bit_offset) {
            Some(from_top) if self.is_big_endian() => from_top,
            Some(from_top) => (number(die, dw::DW_AT_byte_size)?.checked_mul(8)?)
                .checked_sub(from_top.checked_add(bits)?)?,
            None => number(die, dw::DW_AT_data_bit_offset).unwrap_or(0),
        };
        let (name, id) = (name_of(unit, die).unwrap_or_default(), self.type_of(unit, die)?);
        Some(Member { name, id, bit_offset: byte.checked_mul(8)?.checked_add(within)?, bits })
    }
}

impl Source for DwarfTypes {
    fn is_big_endian(&self) -> bool {
        self.dwarf.sections.endian == RunTimeEndian::Big
    }

    fn tagged(&self, name: &str) -> Option<TypeId> {
        Some(self.find(Namespace::Tag, name)?.0)
    }

    fn typedef(&self, name: &str) -> Option<TypeId> {
        Some(self.find(Namespace::Typedef, name)?.0)
    }

    fn enumerator(&self, name: &str) -> Option<i64> {
        Some(self.find(Namespace::Enumerator, name)?.1 as i64)
    }

    fn variable(&self, name: &str) -> Option<Variable> {
        let defined = self.find(Namespace::Variable, name);
        let (id, address) = defined.or_else(|| self.find(Namespace::Declaration, name))?;
        Some(Variable { id, address: defined.map(|_| LinkAddress(address)) })
    }

    fn describe(&self, TypeId(id): TypeId) -> Option<Type> {
        let (die, dimension) = *lock(&self.ids).get_index(id)?;
        let read =
            |unit: &Unit| Ok(unit.offset_of(die).and_then(|at| self.read(unit, at, dimension)));
        let read =
            || self.dwarf.with_unit(self.dwarf.unit_of(die.in_skeleton()).ok()?, read).ok()?;
        lock(&self.described).entry(id).or_insert_with(read).clone()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn is_struct(tag: dw::DwTag) -> bool {
    matches!(tag, dw::DW_TAG_structure_type | dw::DW_TAG_union_type | dw::DW_TAG_class_type)
}

fn number(die: &Die, name: dw::DwAt) -> Option<u64> {
    die.attr_value(name)?.udata_value()
}

fn name_of<'a>(unit: &Unit<'a>, die: &Die<'a>) -> Option<String> {
    unit.text(die.attr_value(dw::DW_AT_name)?).ok()
}

fn array_len(subrange: &Die) -> u64 {
    let by_bound = || number(subrange, dw::DW_AT_upper_bound)?.checked_add(1);
    number(subrange, dw::DW_AT_count).or_else(by_bound).unwrap_or(0)
}

/// A DIE's children, and those of any that have one of the `transparent` tags.
fn descendants<'a>(unit: &Unit<'a>, at: UnitOffset, transparent: &[dw::DwTag]) -> Vec<Die<'a>> {
    let (mut found, mut visible) = (Vec::new(), 1);
    let Ok(mut dies) = unit.unit.entries_at_offset(at) else { return found };
    _ = dies.next_dfs();
    while let Ok(Some(die)) = dies.next_dfs()
        && die.depth() > 0
    {
        if die.depth() <= visible {
            visible = die.depth() + isize::from(transparent.contains(&die.tag()));
            found.push(die.clone());
        }
    }
    found
}

/// The value of a location that only adds up addresses and constants.
fn sum(unit: &Unit, location: gimli::Expression<Slice>) -> Option<u64> {
    let (mut operations, mut sum) = (location.operations(unit.unit.encoding()), 0u64);
    while let Some(operation) = operations.next().ok()? {
        sum = sum.wrapping_add(match operation {
            Operation::Address { address } => address,
            Operation::AddressIndex { index } => unit.indexed_address(index).ok()?,
            Operation::PlusConstant { value } => value,
            _ => return None,
        });
    }
    Some(sum)
}

/// All that a unit names outside its functions.
fn entries_of(unit: &Unit) -> Result<Vec<Entry>> {
    let (mut dies, mut die) = (unit.unit.entries_raw(None)?, Die::null());
    let (mut entries, mut function_depth) = (Vec::new(), isize::MAX);
    while !dies.is_empty() {
        let (at, depth) = (unit.info_offset(dies.next_offset()), dies.next_depth());
        let Some(abbreviation) = dies.read_abbreviation()? else { continue };
        let tag = abbreviation.tag();
        if depth <= function_depth {
            function_depth = if tag == dw::DW_TAG_subprogram { depth } else { isize::MAX };
        }
        let namespace = match tag {
            _ if depth > function_depth => None,
            dw::DW_TAG_typedef | dw::DW_TAG_base_type => Some(Namespace::Typedef),
            dw::DW_TAG_enumerator => Some(Namespace::Enumerator),
            dw::DW_TAG_variable => Some(Namespace::Variable),
            _ => is_struct(tag).then_some(Namespace::Tag),
        };
        let Some(namespace) = namespace else {
            dies.skip_attributes(abbreviation.attributes())?;
            continue;
        };
        dies.read_attributes(abbreviation.attributes(), &mut die.attrs)?;
        let mut add = |namespace, name: Option<String>, number| {
            entries.extend(name.map(|name| ((namespace, name), (at, number))));
        };
        match namespace {
            Namespace::Tag if !die.has_attr(dw::DW_AT_byte_size) => {}
            Namespace::Variable => {
                let location = die.attr_value(dw::DW_AT_location).and_then(|it| it.exprloc_value());
                // A linker leaves the variables that it discarded at address 0.
                let address = location.and_then(|it| sum(unit, it)).unwrap_or(0);
                let namespace = if address == 0 { Namespace::Declaration } else { namespace };
                let Origin { name, linkage_name, .. } = Origin::unscoped(at, unit);
                add(namespace, name, address);
                add(namespace, linkage_name.as_deref().and_then(demangle), address);
            }
            _ => {
                let value = die.attr_value(dw::DW_AT_const_value);
                let value =
                    value.and_then(|it| it.udata_value().or(it.sdata_value().map(|it| it as u64)));
                add(namespace, name_of(unit, &die), value.unwrap_or(0));
            }
        }
    }
    Ok(entries)
}
