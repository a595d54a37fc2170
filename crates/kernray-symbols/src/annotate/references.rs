//! What a module's instructions refer to. Until it is loaded, only its relocations say.

use std::collections::BTreeMap;
use std::ops::Range;

use kernray_model::LinkAddress;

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
        let holds =
            |section: &&Section| section.is_code() && section.range().contains(&range.start);
        let section = file.sections.iter().find(holds)?;
        let table = file.relocation_table(section)?;
        let symbols = file.map_symbols(file.sections.get(table.link)?, |symbol| {
            let name = String::from_utf8_lossy(symbol.name);
            if !name.is_empty() && !name.starts_with(".L") {
                return Some(Referent::Named(name.into()));
            }
            let section = symbol.section.filter(|section| !section.name.is_empty())?;
            let code = section.is_code().then_some(Referent::Code(LinkAddress(symbol.value)));
            code.or_else(|| Some(Referent::Named(section.name.clone())))
        })?;
        let mut references = BTreeMap::new();
        for relocation in file.relocations(table)? {
            let field = LinkAddress(section.address.0.wrapping_add(relocation.offset));
            let symbol = symbols.get(relocation.symbol).filter(|_| range.contains(&field));
            let reference = match (symbol.cloned().flatten(), relocation.addend) {
                (None, _) => continue,
                (Some(Referent::Named(name)), _) => {
                    Reference::To(Referent::Named(demangle(&name).unwrap_or(name)))
                }
                (Some(Referent::Code(symbol)), Some(addend)) => {
                    let distance = addend.wrapping_add(file.isa().branch_bias);
                    Reference::To(Referent::Code(LinkAddress(
                        symbol.0.wrapping_add_signed(distance),
                    )))
                }
                (Some(Referent::Code(symbol)), None) => {
                    Reference::InPlaceAddend(symbol.0.wrapping_sub(field.0))
                }
            };
            references.entry(field).or_insert(reference);
        }
        Some(Self(references))
    }

    /// What an instruction refers to. `encoded` is a branch's target as its bytes have it.
    pub fn of(
        &self,
        start: LinkAddress,
        len: u64,
        encoded: Option<LinkAddress>,
    ) -> Option<Referent> {
        let distance = match self.0.range(start..LinkAddress(start.0.saturating_add(len))).next() {
            Some((_, Reference::To(referent))) => return Some(referent.clone()),
            Some((_, &Reference::InPlaceAddend(distance))) => distance,
            None => 0,
        };
        Some(Referent::Code(LinkAddress(encoded?.0.wrapping_add(distance))))
    }
}
