//! Finds where functions were inlined, in a walk over all units.

use gimli::constants as dw;
use kernray_model::LinkAddress;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::origin::{self, Origin};
use super::unit::{Die, InfoOffset, Unit};
use super::{Dwarf, Result};

impl Dwarf {
    /// The name and an address of each inlined call of the wanted functions. Damaged units are
    /// passed over.
    pub fn inlined_calls(
        &self,
        is_wanted: &(dyn Fn(&str) -> bool + Sync),
    ) -> Vec<(String, LinkAddress)> {
        let in_unit = |&offset: &u64| {
            self.with_unit(InfoOffset::own(offset), |unit| {
                let calls = calls_in(unit)?.into_iter();
                let calls =
                    calls.map(|(die, addresses)| (Origin::new(die, unit), (die, addresses)));
                // A name that is in another unit is read later.
                let may_be_wanted = |(origin, _): &(Origin, _)| {
                    origin
                        .linkage_name
                        .as_ref()
                        .or(origin.name.as_ref())
                        .is_none_or(|it| is_wanted(it))
                };
                Ok(Vec::from_iter(calls.filter(may_be_wanted)))
            })
        };
        let found: Vec<_> = self.sections.info.offsets().par_iter().map(in_unit).collect();
        let (origins, calls): (Vec<_>, Vec<_>) = found.into_iter().flatten().flatten().unzip();
        let functions = origin::resolve(self, origins);
        let named = calls.into_iter().filter_map(|(die, addresses)| {
            let name = &functions.get(&die)?.as_ref().ok().filter(|it| is_wanted(&it.name))?.name;
            Some(addresses.into_iter().map(|address| (name.clone(), address)))
        });
        named.flatten().collect()
    }
}

/// By their abstract origins.
fn calls_in(unit: &Unit) -> Result<FxHashMap<InfoOffset, Vec<LinkAddress>>> {
    let (mut dies, mut die) = (unit.unit.entries_raw(None)?, Die::null());
    let mut calls = FxHashMap::<_, Vec<_>>::default();
    while !dies.is_empty() {
        let Some(abbreviation) = dies.read_abbreviation()? else { continue };
        if abbreviation.tag() != dw::DW_TAG_inlined_subroutine {
            dies.skip_attributes(abbreviation.attributes())?;
            continue;
        }
        dies.read_attributes(abbreviation.attributes(), &mut die.attrs)?;
        let mut start = None;
        unit.each_range(&die, |range| _ = start.get_or_insert(LinkAddress(range.start)))?;
        let origin = die.attr_value(dw::DW_AT_abstract_origin).and_then(|to| unit.referred_to(to));
        if let Some((origin, start)) = origin.zip(start) {
            calls.entry(origin).or_default().push(start);
        }
    }
    Ok(calls)
}
