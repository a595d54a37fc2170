//! Names an inlined function from its abstract origin. That DIE may refer to others, and after
//! link-time optimisation or `dwz` they are in other units.

use std::collections::BTreeMap;
use std::sync::Arc;

use gimli::constants as dw;
use kernray_model::Line;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::lines::Position;
use super::unit::{InfoOffset, Unit};
use super::{Dwarf, DwarfError, Inlined, Result};

/// Real chains of references are two or three long. A longer one is a loop.
const MOST_REFERENCES: u8 = 16;

/// An abstract origin, with the attributes gathered so far along its chain of references.
pub struct Origin {
    die: InfoOffset,
    /// The DIE to read next; none at the end.
    next: Result<Option<InfoOffset>>,
    references: u8,
    wants_scope: bool,
    /// The last DIE that was read, in its unit.
    pub declaration: gimli::UnitOffset,
    pub linkage_name: Option<String>,
    pub name: Option<String>,
    file: Option<Arc<str>>,
    line: Option<u32>,
}

impl Origin {
    /// Reads as much of it as is in `unit`.
    pub fn new(die: InfoOffset, unit: &Unit) -> Self {
        Self::start(die, unit, true)
    }

    /// The same, but its name stays bare.
    pub fn unscoped(die: InfoOffset, unit: &Unit) -> Self {
        Self::start(die, unit, false)
    }

    fn start(die: InfoOffset, unit: &Unit, wants_scope: bool) -> Self {
        let mut origin = Self {
            die,
            next: Ok(Some(die)),
            references: 0,
            wants_scope,
            declaration: gimli::UnitOffset(0),
            linkage_name: None,
            name: None,
            file: None,
            line: None,
        };
        origin.follow(unit);
        origin
    }

    fn follow(&mut self, unit: &Unit) {
        while let Ok(Some(next)) = self.next
            && let Some(offset) = unit.offset_of(next)
        {
            self.next = self.read(unit, offset);
        }
    }

    fn read(&mut self, unit: &Unit, offset: gimli::UnitOffset) -> Result<Option<InfoOffset>> {
        self.references += 1;
        if self.references > MOST_REFERENCES {
            return Err(DwarfError::Damaged("its entries refer to each other in a loop".into()));
        }
        let die = unit.unit.entry(offset)?;
        let either = |one, other| die.attr_value(one).or_else(|| die.attr_value(other));
        let text = |value: Option<_>| value.map(|value| unit.text(value)).transpose();
        let linkage_name = text(either(dw::DW_AT_linkage_name, dw::DW_AT_MIPS_linkage_name))?;
        self.linkage_name = self.linkage_name.take().or(linkage_name);
        self.name = self.name.take().or(text(die.attr_value(dw::DW_AT_name))?);
        // A definition states only what differs from its declaration.
        let Position { file, line } = Position::of(&die, dw::DW_AT_decl_file, dw::DW_AT_decl_line);
        self.file = self.file.take().or_else(|| unit.path(file?));
        self.line = self.line.or(line.try_into().ok().filter(|&line| line > 0));
        let next = either(dw::DW_AT_abstract_origin, dw::DW_AT_specification);
        self.declaration = offset;
        if next.is_none() && self.wants_scope && self.linkage_name.is_none() && unit.may_be_cpp() {
            self.name = self.name.take().map(|name| unit.qualify(offset, &name));
        }
        Ok(next.and_then(|next| unit.referred_to(next)))
    }

    fn finish(self) -> Result<Arc<Inlined>> {
        if self.next?.is_some() {
            return Err(DwarfError::Damaged("an entry refers to one that is not there".into()));
        }
        let nameless = || DwarfError::Damaged("an inlined function has no name".into());
        let name = self.linkage_name.or(self.name).ok_or_else(nameless)?;
        let declared = self.file.zip(self.line).map(|(file, number)| Line { file, number });
        Ok(Arc::new(Inlined { name, declared }))
    }
}

pub fn resolve(dwarf: &Dwarf, all: Vec<Origin>) -> FxHashMap<InfoOffset, Result<Arc<Inlined>>> {
    follow_all(dwarf, all).map(|origin| (origin.die, origin.finish())).collect()
}

/// Those that can be read, spelled as by [`dwarf_names`](crate::demangle::dwarf_names).
pub fn names(dwarf: &Dwarf, all: Vec<Origin>) -> impl Iterator<Item = String> + use<> {
    let name = |it: Origin| it.linkage_name.or_else(|| Some(it.name?.split('<').next()?.into()));
    follow_all(dwarf, all).filter_map(name)
}

/// Follows references into other units in rounds, each of which reads a unit only once.
fn follow_all(dwarf: &Dwarf, mut all: Vec<Origin>) -> std::vec::IntoIter<Origin> {
    for _ in 0..MOST_REFERENCES {
        let mut by_unit = BTreeMap::<_, Vec<_>>::new();
        for origin in &mut all {
            let Ok(Some(next)) = origin.next else { continue };
            match dwarf.unit_of(next) {
                Ok(unit) => by_unit.entry(unit).or_default().push(origin),
                Err(error) => origin.next = Err(error),
            }
        }
        if by_unit.is_empty() {
            break;
        }
        by_unit.into_par_iter().for_each(|(unit, mut origins)| {
            let followed = dwarf.with_unit(unit, |unit| {
                origins.iter_mut().for_each(|origin| origin.follow(unit));
                Ok(())
            });
            if let Err(error) = followed {
                origins.into_iter().for_each(|origin| origin.next = Err(error.clone()));
            }
        });
    }
    all.into_iter()
}
