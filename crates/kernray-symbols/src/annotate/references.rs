//! What a module's instructions refer to. Until it is loaded, only its relocations say.

use std::collections::BTreeMap;
use std::ops::Range;

use kernray_model::LinkAddress;
use object::elf;

use crate::demangle::demangle;
use crate::elf::{Elf, Section};

#[derive(Clone)]
pub enum Referent {
    Code(LinkAddress),
    /// Data, or a function in another file.
    Named(String),
}

/// By the address of the field that is relocated.
#[derive(Default)]
pub struct References(BTreeMap<LinkAddress, Reference>);

enum Reference {
    To(Referent),
    /// The instruction holds the addend itself, so its target is this far past the encoded one.
    InPlaceAddend(u64),
}

impl References {
    pub fn within(file: &Elf, range: &Range<LinkAddress>) -> Option<Self> {
        let holds = |section: &Section| {
            file.is_relocatable && section.is_code() && section.range().contains(&range.start)
        };
        let index = file.sections.iter().position(holds)?;
        let table = file.sections.iter().find(|table| {
            matches!(table.kind, elf::SHT_REL | elf::SHT_RELA) && table.info == index
        })?;
        let mut symbols = Vec::new();
        file.each_symbol(file.sections.get(table.link)?, |symbol| {
            let name = String::from_utf8_lossy(symbol.name).into_owned();
            symbols.push((name, symbol.section, symbol.value));
        })?;
        let mut references = BTreeMap::new();
        for relocation in file.relocations(table)? {
            let field = LinkAddress(file.sections[index].address.0.wrapping_add(relocation.offset));
            let Some((name, section, value)) =
                symbols.get(relocation.symbol).filter(|_| range.contains(&field))
            else {
                continue;
            };
            let is_label = name.is_empty() || name.starts_with(".L");
            let named = |name: &str| Reference::To(Referent::Named(name.into()));
            let reference = match file.sections.get(*section).filter(|it| !it.name.is_empty()) {
                _ if !is_label => named(&demangle(name).unwrap_or_else(|| name.clone())),
                Some(section) if section.is_code() => {
                    let symbol = section.address.0.wrapping_add(*value);
                    let target = symbol.wrapping_add_signed(file.isa().branch_bias);
                    let target = |addend| LinkAddress(target.wrapping_add_signed(addend));
                    match relocation.addend {
                        Some(addend) => Reference::To(Referent::Code(target(addend))),
                        None => Reference::InPlaceAddend(symbol.wrapping_sub(field.0)),
                    }
                }
                Some(section) => named(&section.name),
                None => continue,
            };
            references.entry(field).or_insert(reference);
        }
        Some(Self(references))
    }

    /// What an instruction refers to. `encoded` is a branch's target as its bytes have it.
    pub fn of(
        &self,
        address: LinkAddress,
        len: u64,
        encoded: Option<Referent>,
    ) -> Option<Referent> {
        let mut inside = self.0.range(address..LinkAddress(address.0.saturating_add(len)));
        match (inside.next(), encoded) {
            (Some((_, Reference::To(referent))), _) => Some(referent.clone()),
            (Some((_, &Reference::InPlaceAddend(distance))), Some(Referent::Code(encoded))) => {
                Some(Referent::Code(LinkAddress(encoded.0.wrapping_add(distance))))
            }
            (_, encoded) => encoded,
        }
    }
}
