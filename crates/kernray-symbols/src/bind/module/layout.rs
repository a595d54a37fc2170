//! Works out where each section of a `.ko` lay.

use std::ops::Range;
use std::sync::Arc;

use kernray_model::arch::LinuxLayout;
use kernray_model::{Family, LinkAddress, Reason, RuntimeAddress, Shift};
use rustc_hash::FxHashMap;

use super::{Kallsyms, Module};
use crate::elf::Section;
use crate::file::SymbolFile;
use crate::os::PAGE;
use crate::rejection::{Rejection, reject};
use crate::search::Placement;

/// Sections that the loader fills with stubs. In the file they are empty or a byte long.
const GROWN_WHEN_LOADED: [&str; 6] =
    [".plt", ".got", ".got.plt", ".stubs", ".text.ftrace_trampoline", ".ftrace_trampoline"];

/// The loader puts code sections one after another in the file's order, each aligned, with those
/// for initialisation elsewhere. Addresses that are known outright come before that rule.
pub fn place(
    file: &SymbolFile,
    module: &Module,
    placement: Option<Placement>,
    kallsyms: Option<&Kallsyms>,
    load_lists: &[Arc<SymbolFile>],
) -> Result<Vec<(Range<RuntimeAddress>, Shift)>, Rejection> {
    let listed = kallsyms.map(|kallsyms| listed_functions(kallsyms, module)).unwrap_or_default();
    place_by(file, module, placement, &listed, load_lists)
}

/// `listed` are the run-time addresses of some functions.
pub fn place_by(
    file: &SymbolFile,
    module: &Module,
    placement: Option<Placement>,
    listed: &FxHashMap<&[u8], Option<u64>>,
    load_lists: &[Arc<SymbolFile>],
) -> Result<Vec<(Range<RuntimeAddress>, Shift)>, Rejection> {
    let Some(elf) = file.elf.as_ref().filter(|elf| elf.is_relocatable) else {
        return reject(Reason::Unreadable, "is no kernel module");
    };
    file.require_functions()?;
    let start = match placement {
        Some(Placement::At(address)) => Some(address),
        Some(Placement::Shifted(shift)) => Some(shift.apply(LinkAddress(0))),
        None => module.start,
    };
    let stated = stated_sections(module, load_lists);

    let linux = LinuxLayout::of(elf.family);
    // perf may already have stepped over such a table.
    let mut next = start
        .map(|start| start.0)
        .filter(|start| !linux.module_has_leading_table || start % PAGE != 0);
    let (mut sections, mut for_init) = (Vec::new(), Vec::new());
    for section in elf.sections.iter().filter(|section| section.is_code()) {
        let known = stated
            .get(&*section.name)
            .copied()
            .map_or_else(|| by_functions(file, section, listed), |address| Ok(Some(address)))?;
        let starting_at = |start: u64| {
            (
                RuntimeAddress(start)..RuntimeAddress(start.saturating_add(section.size)),
                Shift::between(section.address, RuntimeAddress(start)),
            )
        };
        if section.name.starts_with(".init") {
            for_init.extend(known.map(starting_at));
            continue;
        }
        let start =
            known.or(next.and_then(|next| next.checked_next_multiple_of(section.align.max(1))));
        let grows = linux.module_has_stubs
            && section.size <= 1
            && GROWN_WHEN_LOADED.contains(&&*section.name);
        next = start.filter(|_| !grows).and_then(|start| start.checked_add(section.size));
        sections.extend(start.filter(|_| !grows && section.size > 0).map(starting_at));
    }
    if sections.is_empty() {
        return reject(
            Reason::OffsetUnknown,
            "cannot be placed, because the loader put stubs of unknown size before its code",
        );
    }
    sections.extend(for_init);
    Ok(sections)
}

/// The section addresses from `/sys/module`, if they are of the same loading of the module.
fn stated_sections<'a>(
    module: &Module,
    load_lists: &'a [Arc<SymbolFile>],
) -> FxHashMap<&'a str, u64> {
    let all = load_lists.iter().flat_map(|list| list.load_addresses.sections_of(&module.name));
    let stated: FxHashMap<_, _> = all.map(|(name, address)| (&**name, address.0)).collect();
    let is_same = module
        .start
        .is_none_or(|start| stated.values().any(|address| address.wrapping_sub(start.0) < PAGE));
    if is_same { stated } else { FxHashMap::default() }
}

/// The addresses of a module's functions; `None` for a name that several have.
fn listed_functions<'a>(
    kallsyms: &'a Kallsyms,
    module: &Module,
) -> FxHashMap<&'a [u8], Option<u64>> {
    let mut listed = FxHashMap::default();
    let file = &kallsyms.fit.file;
    let near = file.module(&module.name).into_iter().flat_map(|it| file.table().functions_in(it));
    for (address, name, _) in near.filter(|(.., owner)| *owner == Some(&module.name)) {
        listed.entry(name).and_modify(|address| *address = None).or_insert(Some(address.0));
    }
    listed
}

/// Where a section starts, going by its functions' addresses in a kallsyms. They must all agree.
fn by_functions(
    file: &SymbolFile,
    section: &Section,
    listed: &FxHashMap<&[u8], Option<u64>>,
) -> Result<Option<u64>, Rejection> {
    let thumb = file.family().map_or(0, Family::thumb_bit);
    let inside = file.table().functions_in(&section.range());
    let mut starts = inside.filter_map(|(address, name, _)| {
        Some(((*listed.get(name)?)? & !thumb).wrapping_sub(address.0 - section.address.0))
    });
    let first = starts.next();
    if starts.any(|start| Some(start) != first) {
        return reject(
            Reason::WrongBuild,
            "is of another build: its functions do not lie as they do in the kallsyms",
        );
    }
    Ok(first)
}
