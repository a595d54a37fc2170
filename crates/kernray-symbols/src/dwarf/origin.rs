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
    linkage_name: Option<String>,
    name: Option<String>,
    file: Option<Arc<str>>,
    line: Option<u32>,
}

impl Origin {
    /// Reads as much of it as is in `unit`.
    pub fn new(die: InfoOffset, unit: &Unit) -> Self {
        let (next, (linkage_name, name, file, line)) = (Ok(Some(die)), Default::default());
        let mut origin = Self { die, next, references: 0, linkage_name, name, file, line };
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

/// Follows references into other units in rounds, each of which reads a unit only once.
pub fn resolve(dwarf: &Dwarf, mut all: Vec<Origin>) -> FxHashMap<InfoOffset, Result<Arc<Inlined>>> {
    for _ in 0..MOST_REFERENCES {
        let mut by_unit = BTreeMap::<_, Vec<_>>::new();
        for origin in &mut all {
            let Ok(Some(next)) = origin.next else { continue };
            match dwarf.unit_of(next) {
                Ok(unit) => by_unit.entry(unit).or_default().push(origin),
                Err(error) => origin.next = Err(error),
            }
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
    all.into_iter().map(|origin| (origin.die, origin.finish())).collect()
}
