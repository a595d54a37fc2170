//! Finds the rules for an address in an image, once.

use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use kernray_model::{Arch, LinkAddress};
use rustc_hash::FxHashMap;

use super::cfi::Cfi;
use super::exidx::ExceptionIndex;
use super::orc::Orc;
use super::rule::Rule;
use crate::CodeImage;

#[derive(Default)]
pub struct Rules {
    tables: OnceLock<Tables>,
    cache: RwLock<FxHashMap<Spot, Arc<Found>>>,
}

/// Where a frame stands.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Spot {
    pub address: LinkAddress,
    pub is_return: bool,
    pub is_thumb: bool,
}

pub(super) struct Found {
    /// Worked out from the instructions. It is tried first, and believed if it leads to code.
    pub from_code: Option<Rule>,
    pub from_table: Option<Rule>,
}

struct Tables {
    orc: Option<Orc>,
    cfi: Vec<Cfi>,
    exception_index: Option<ExceptionIndex>,
}

impl Rules {
    pub(super) fn at(&self, image: &CodeImage, arch: Arch, spot: Spot) -> Arc<Found> {
        if let Some(found) = self.cache.read().unwrap_or_else(PoisonError::into_inner).get(&spot) {
            return found.clone();
        }
        let found =
            Arc::new(self.tables.get_or_init(|| Tables::read(image)).find(image, arch, spot));
        self.cache.write().unwrap_or_else(PoisonError::into_inner).insert(spot, found.clone());
        found
    }
}

impl Tables {
    fn read(image: &CodeImage) -> Self {
        let orc = image.elves().find_map(Orc::read);
        // ORC covers all of a kernel, and unlike DWARF its assembly too.
        let cfi = image.elves().filter(|_| orc.is_none()).flat_map(Cfi::all_in).collect();
        let arm = image.elves().next().filter(|elf| elf.arch() == Some(Arch::ARM));
        Self { orc, cfi, exception_index: arm.and_then(ExceptionIndex::read) }
    }

    fn find(&self, image: &CodeImage, _arch: Arch, spot: Spot) -> Found {
        let address = LinkAddress(spot.address.0.wrapping_sub(spot.is_return.into()));
        let _ = self.cfi.first().map(|cfi| cfi.function(address));
        let is_entry = image.elves().any(|elf| elf.entry == address);
        Found {
            from_code: is_entry.then_some(Rule::OUTERMOST),
            from_table: self.rule(image, address),
        }
    }

    fn rule(&self, image: &CodeImage, address: LinkAddress) -> Option<Rule> {
        (self.orc.as_ref().and_then(|orc| orc.rule(address)))
            .or_else(|| self.cfi.iter().find_map(|cfi| cfi.rule(address)))
            .or_else(|| self.exception_index.as_ref()?.rule(image.elves().next()?, address))
    }
}
