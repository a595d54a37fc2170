//! What a module's instructions refer to. Until it is loaded, only its relocations say.

use std::collections::BTreeMap;
use std::ops::Range;

use kernray_model::{Family, LinkAddress};
use object::elf;

use crate::demangle::demangle;
use crate::file::elf::Elf;

#[derive(Clone)]
pub enum Referent {
    Code(LinkAddress),
    /// Data, or a function in another file.
    Named(String),
}

/// By the address of the field that is relocated.
#[derive(Default)]
pub struct References(BTreeMap<LinkAddress, Referent>);

impl References {
    pub fn within(file: &Elf, range: &Range<LinkAddress>) -> Option<Self> {
        let holds = |section: &crate::file::elf::Section| {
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
            let section = file.sections.get(*section);
            let referent = match section.zip(relocation.addend) {
                Some((section, addend)) if is_label && section.is_code() => {
                    let address =
                        section.address.0.wrapping_add(*value).wrapping_add_signed(addend);
                    Referent::Code(LinkAddress(address.wrapping_add_signed(bias(file.family))))
                }
                _ if !is_label => Referent::Named(demangle(name).unwrap_or_else(|| name.clone())),
                _ => match section.filter(|section| !section.name.is_empty()) {
                    Some(section) => Referent::Named(section.name.clone()),
                    None => continue,
                },
            };
            references.entry(field).or_insert(referent);
        }
        Some(Self(references))
    }

    pub fn of(&self, instruction: Range<LinkAddress>) -> Option<&Referent> {
        Some(self.0.range(instruction).next()?.1)
    }
}

/// A branch counts from its own start or end, and its relocation from the field inside it.
fn bias(family: Option<Family>) -> i64 {
    match family {
        Some(Family::X86) => 4,
        Some(Family::S390) => -2,
        _ => 0,
    }
}
