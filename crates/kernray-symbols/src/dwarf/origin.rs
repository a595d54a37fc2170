//! Names an inlined function. Its entry may refer to others for that, and after link-time
//! optimisation or `dwz` they are in other units.

use std::collections::BTreeMap;
use std::sync::Arc;

use gimli::constants as dw;
use kernray_model::Line;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::lines::{Lines, Position};
use super::unit::Unit;
use super::{Dwarf, Flaw, Inlined, Result};

/// Real chains of references are two or three long. A longer one is a loop.
const MOST_STEPS: u8 = 16;

/// The place of an entry in `.debug_info`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Entry {
    pub in_supplement: bool,
    pub offset: u64,
}

/// What is known so far about one function.
pub struct Inquiry {
    subject: Entry,
    /// The entry to read next; none at the end.
    next: Result<Option<Entry>>,
    steps: u8,
    linkage_name: Option<String>,
    name: Option<String>,
    file: Option<Arc<str>>,
    line: Option<u32>,
}

impl Inquiry {
    pub fn about(subject: Entry) -> Self {
        let next = Ok(Some(subject));
        Self { subject, next, steps: 0, linkage_name: None, name: None, file: None, line: None }
    }

    /// Follows the references as far as they stay in this unit.
    pub fn pursue(mut self, unit: &Unit, lines: &mut Lines) -> Self {
        while let Ok(Some(next)) = self.next
            && let Some(offset) = unit.own(next)
        {
            self.next = self.read(unit, lines, offset);
        }
        self
    }

    fn read(
        &mut self,
        unit: &Unit,
        lines: &mut Lines,
        offset: gimli::UnitOffset,
    ) -> Result<Option<Entry>> {
        self.steps += 1;
        if self.steps > MOST_STEPS {
            return Err(Flaw::Damaged("its entries refer to each other in a loop".into()));
        }
        let entry = unit.unit.entry(offset)?;
        let either = |one, other| entry.attr_value(one).or_else(|| entry.attr_value(other));
        let text = |value: Option<_>| value.map(|value| unit.text(value)).transpose();
        let linkage_name = text(either(dw::DW_AT_linkage_name, dw::DW_AT_MIPS_linkage_name))?;
        self.linkage_name = self.linkage_name.take().or(linkage_name);
        self.name = self.name.take().or(text(entry.attr_value(dw::DW_AT_name))?);
        // A definition states only what differs from its declaration.
        let Position { file, line } =
            Position::of(&entry, dw::DW_AT_decl_file, dw::DW_AT_decl_line);
        self.file = self.file.take().or_else(|| lines.path(file?));
        self.line = self.line.or(line.try_into().ok().filter(|&line| line > 0));
        let next = either(dw::DW_AT_abstract_origin, dw::DW_AT_specification);
        Ok(next.and_then(|next| unit.referred_to(next)))
    }

    fn answer(self) -> Result<Arc<Inlined>> {
        if self.next?.is_some() {
            return Err(Flaw::Damaged("an entry refers to one that is not there".into()));
        }
        let nameless = || Flaw::Damaged("an inlined function has no name".into());
        let name = self.linkage_name.or(self.name).ok_or_else(nameless)?;
        let declared = self.file.zip(self.line).map(|(file, number)| Line { file, number });
        Ok(Arc::new(Inlined { name, declared }))
    }
}

/// Finishes the inquiries in rounds, each of which reads a unit once for all that lead into it.
pub fn conclude(dwarf: &Dwarf, mut open: Vec<Inquiry>) -> FxHashMap<Entry, Result<Arc<Inlined>>> {
    let mut answers = FxHashMap::default();
    for round in 0..=MOST_STEPS {
        let mut by_unit = BTreeMap::<_, Vec<_>>::new();
        for inquiry in open {
            let subject = inquiry.subject;
            match inquiry.next {
                Ok(Some(next)) if round < MOST_STEPS => match dwarf.index.unit_of(dwarf, next) {
                    Ok(unit) => {
                        by_unit.entry((next.in_supplement, unit)).or_default().push(inquiry)
                    }
                    Err(flaw) => _ = answers.insert(subject, Err(flaw)),
                },
                _ => _ = answers.insert(subject, inquiry.answer()),
            }
        }
        let pursue = |((in_supplement, offset), mut inquiries): (_, Vec<Inquiry>)| {
            let pursued = dwarf.with_unit(in_supplement, offset, |unit| {
                unit.with_lines(|lines| {
                    Ok(inquiries.drain(..).map(|inquiry| inquiry.pursue(unit, lines)).collect())
                })
            });
            pursued.unwrap_or_else(|flaw| {
                inquiries.iter_mut().for_each(|inquiry| inquiry.next = Err(flaw.clone()));
                inquiries
            })
        };
        open = by_unit.into_par_iter().flat_map_iter(pursue).collect();
    }
    answers
}
