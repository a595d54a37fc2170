//! Finds the rules for an address in an image, once.

use std::ops::Range;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use kernray_model::{Arch, LinkAddress};
use rustc_hash::FxHashMap;

use super::cfi::Cfi;
use super::exidx::ExceptionIndex;
use super::orc::Orc;
use super::rule::{Rule, Value};
use super::scan;
use crate::CodeImage;

const LONGEST_SCAN: u64 = 256 << 10;

#[derive(Default)]
pub struct Rules {
    tables: OnceLock<Tables>,
    cache: RwLock<FxHashMap<CodePoint, Arc<Candidates>>>,
}

/// A frame's program counter, and how to read it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct CodePoint {
    pub address: LinkAddress,
    pub is_return: bool,
    pub is_thumb: bool,
}

pub(super) struct Candidates {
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
    pub fn prepare(&self, image: &CodeImage) {
        self.tables.get_or_init(|| Tables::read(image));
    }

    pub(super) fn at(&self, image: &CodeImage, arch: Arch, point: CodePoint) -> Arc<Candidates> {
        if let Some(rules) = self.cache.read().unwrap_or_else(PoisonError::into_inner).get(&point) {
            return rules.clone();
        }
        let rules =
            Arc::new(self.tables.get_or_init(|| Tables::read(image)).find(image, arch, point));
        self.cache.write().unwrap_or_else(PoisonError::into_inner).insert(point, rules.clone());
        rules
    }
}

impl Tables {
    fn read(image: &CodeImage) -> Self {
        let orc = image.elves().find_map(Orc::read);
        // ORC covers all of a kernel, and unlike DWARF its assembly too.
        let cfi = image.elves().filter(|_| orc.is_none()).flat_map(Cfi::all_in).collect();
        Self { orc, cfi, exception_index: image.elves().next().and_then(ExceptionIndex::read) }
    }

    fn find(&self, image: &CodeImage, arch: Arch, point: CodePoint) -> Candidates {
        let inside = LinkAddress(point.address.0.wrapping_sub(point.is_return.into()));
        let from_table = (signal_return(image, arch, point.address))
            .or_else(|| self.rule(image, inside))
            .or_else(|| is_entry_point(image, inside).then_some(Rule::OUTERMOST));
        let cpu = arch.cpu();
        let has_link = cpu.is_some_and(|it| it.roles.link.is_some());
        let needs_code = match &from_table {
            // Linux links its entry code's frames by frame pointer, in ways that no scan follows.
            // So its frame records serve better, unless their layout is in doubt.
            None => {
                !(point.is_return && image.file().os().has_entry_frames)
                    || cpu.is_some_and(|it| it.frame_records.len() > 1)
            }
            // Where there is a link register, tables often leave out the prologue and epilogue.
            Some(rule) => !point.is_return && has_link && rule.is_plain(),
        };
        let function = needs_code.then(|| self.function(image, inside)).flatten();
        let from_code = function.and_then(|Range { start, end }| {
            let len = (end.0 - start.0).min(LONGEST_SCAN);
            let target = usize::try_from(point.address.0.checked_sub(start.0)?).ok()?;
            let code = image.bytes(start, len).unwrap_or_default();
            scan::rule(&code, arch, point.is_thumb, target, point.is_return)
        });
        Candidates { from_code, from_table }
    }

    /// The code around an address, if it is entered by a call to its first byte.
    fn function(&self, image: &CodeImage, address: LinkAddress) -> Option<Range<LinkAddress>> {
        if let Some((cfi, range)) = self.cfi.iter().find_map(|it| Some((it, it.function(address)?)))
        {
            let has_no_frame_yet = matches!(cfi.rule(range.start)?.cfa, Value::Sum(_, 0));
            return has_no_frame_yet.then_some(range);
        }
        let hit = image.table().find(address)?;
        let is_split_off = memchr::memmem::find(hit.names().first()?, b".cold").is_some();
        (!is_split_off).then(|| hit.range())
    }

    fn rule(&self, image: &CodeImage, address: LinkAddress) -> Option<Rule> {
        (self.orc.as_ref().and_then(|orc| orc.rule(address)))
            .or_else(|| self.cfi.iter().find_map(|cfi| cfi.rule(address)))
            .or_else(|| self.exception_index.as_ref()?.rule(image.elves().next()?, address))
    }
}

/// The rule for the trampoline that a signal handler returns to.
fn signal_return(image: &CodeImage, arch: Arch, address: LinkAddress) -> Option<Rule> {
    let cpu = arch.cpu()?;
    let frame = cpu.signal_frame.as_ref()?;
    (image.bytes(address, frame.trampoline.len() as u64)? == frame.trampoline)
        .then(|| Rule::of_signal_frame(frame, cpu.roles.stack, arch.bits / 8))
}

pub(super) fn is_entry_point(image: &CodeImage, address: LinkAddress) -> bool {
    /// What is allowed for an entry point that has no symbol.
    const USUAL_LEN: u64 = 64;
    image.elves().next().is_some_and(|elf| match image.table().find(address) {
        Some(hit) => hit.range().contains(&elf.entry),
        None => address.0.wrapping_sub(elf.entry.0) < USUAL_LEN,
    })
}
