//! Tells functions that the linker folded into one (ICF) from the aliases of one function.
//!
//! The symbol table shows both as several names at one address. But a folded function was compiled
//! by itself, and so left a `DW_TAG_subprogram` with code, wherever that now points.

use std::hash::BuildHasher;

use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::Dwarf;
use super::origin::{self, Origin};
use super::unit::InfoOffset;
use crate::demangle::{distinct, dwarf_names};
use crate::once::racing;
use crate::table::Hit;

impl Dwarf {
    /// A symbol for each of the functions that share this code, if there are several.
    pub fn folded<'a>(&self, hit: Hit<'a>) -> Option<Vec<&'a [u8]>> {
        let mut symbols = self.may_be_folded.then(|| distinct(hit.sized_names()))??;
        let compiled = racing(&self.compiled, || self.read_compiled());
        symbols
            .retain(|it| dwarf_names(it).any(|it| compiled.contains(&FxBuildHasher.hash_one(it))));
        (symbols.len() > 1).then_some(symbols)
    }

    /// The hashes of the names of all functions that have or had code.
    fn read_compiled(&self) -> FxHashSet<u64> {
        let in_unit = |&offset: &u64| {
            let mut origins = Vec::new();
            // Damage is reported where lines are asked for.
            _ = self.with_unit(InfoOffset::own(offset), |unit| {
                unit.each_subprogram(|die, _| {
                    origins.push(Origin::unscoped(die, unit));
                    Ok(())
                })
            });
            origin::names(self, origins).map(|name| FxBuildHasher.hash_one(name))
        };
        self.sections.info.offsets().par_iter().flat_map_iter(in_unit).collect()
    }
}
