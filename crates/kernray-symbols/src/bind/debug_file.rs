//! Finds the DWARF or the code of an object whose names come from a file without it: a kallsyms,
//! a boot image, or one half of an ELF file that was split from its debug information.

use std::sync::Arc;

use kernray_model::{BuildId, Object, ObjectKind, Outcome, Role, Shift, module_name};
use rustc_hash::FxHashSet;

use super::{Binder, Binding, BoundFile, Companion, Symbols};
use crate::elf::Section;
use crate::file::{Kind, SymbolFile};
use crate::search::{Candidate, Class, Finder, GivenFile, Key, Origin};

/// What a file may have besides names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Dwarf,
    Code,
}

impl Part {
    pub fn is_in(self, file: &SymbolFile) -> bool {
        match (self, &file.elf) {
            (Self::Dwarf, _) => file.has_dwarf(),
            (Self::Code, Some(elf)) => !elf.is_debug_only(),
            (Self::Code, None) => file.kind == Kind::KernelImage,
        }
    }
}

pub(super) fn attach(binder: &Binder, binding: &mut Binding) {
    let Binding { object, symbols: Symbols::File(bound), .. } = binding else { return };
    if bound.dwarf().is_some() {
        return;
    }
    bound.debug = find(Part::Dwarf, binder.finder, binder.role(object.machine), object, bound);
    let source = object.trials.iter_mut().find_map(|trial| match &mut trial.outcome {
        Outcome::Used(source) => Some(source),
        _ => None,
    });
    if let Some((source, debug)) = source.zip(bound.debug.as_ref()) {
        source.companions.push(debug.file.path.clone());
    }
}

/// Another file of the same build that has the part. No server is asked: names are worth a
/// download of hundreds of megabytes, and lines are not.
pub fn find(
    part: Part,
    finder: &Finder,
    role: Role,
    object: &Object,
    bound: &BoundFile,
) -> Option<Companion> {
    if bound.module.is_some() {
        return None;
    }
    let (file, is_code) = (&bound.file, part == Part::Code);
    let id = file.build_id.or(object.build_id);
    let link = file.elf.as_ref().and_then(|elf| elf.debug_link());
    let name = link.as_ref().map(|(name, _)| &**name);
    let mut found = finder.debug_file(&object.path, Some(&file.path), id, name);
    let mut keys: Vec<_> =
        [id.map(Key::Build), name.map(Key::name)].into_iter().flatten().collect();
    match object.kind {
        ObjectKind::Kernel => {
            found.extend(finder.vmlinux(role, id));
            found.extend(finder.boot_files(role).into_iter().filter(|_| is_code));
            keys.push(Key::Binary { has_build_id: false });
            keys.extend(id.is_none().then_some(Key::Binary { has_build_id: true }));
        }
        ObjectKind::Module => {
            let modules = finder.module(role, &object.path, id).into_iter();
            found.extend(modules.filter(|module| is_code || is_plain(module)));
            keys.push(Key::Class(Class::Module(module_name(&object.name))));
        }
        _ => {}
    }
    let given = finder.inventory.find(role, keys);
    let may_be_its = |it: &&GivenFile| it.build_id.zip(id).is_none_or(|(own, id)| own == id);
    let given = given.into_iter().filter(may_be_its).map(|it| &*it.candidate);
    given.chain(&found).find_map(|candidate| belongs(part, candidate, file, id))
}

/// A compressed module has all but never kept its DWARF, and it takes long to find that out.
pub fn is_plain(candidate: &Candidate) -> bool {
    let ending = candidate.given.path.extension().unwrap_or_default();
    !["xz", "zst", "gz"].iter().any(|packed| ending == *packed)
}

pub fn has_dwarf(candidate: &Candidate) -> bool {
    candidate.exists() && candidate.file().is_ok_and(|file| file.has_dwarf())
}

fn belongs(
    part: Part,
    candidate: &Candidate,
    file: &SymbolFile,
    id: Option<BuildId>,
) -> Option<Companion> {
    // A boot image has no DWARF, and takes long to unpack.
    if !candidate.exists() || part == Part::Dwarf && candidate.is_found_boot_image() {
        return None;
    }
    let debug = candidate.file().ok().filter(|it| part.is_in(it))?;
    let is_certain = match debug.build_id.zip(id) {
        Some((own, wanted)) if own != wanted => return None,
        None if candidate.origin == Origin::ThisMachine => return None,
        ids => ids.is_some(),
    };
    let shift = shift_between(debug, file)?;
    let is_linked = || {
        let link = file.elf.as_ref().and_then(|elf| elf.debug_link());
        link.is_some_and(|(_, sum)| debug.elf.as_ref().and_then(|elf| elf.checksum()) == Some(sum))
    };
    (is_certain || have_same_functions(debug, file, shift) || is_linked())
        .then(|| Companion { file: Arc::clone(debug), shift })
}

/// From the debug file's addresses to those of the file that gives the names.
fn shift_between(debug: &SymbolFile, file: &SymbolFile) -> Option<Shift> {
    if debug.is_module() || file.is_module() {
        let [ours, theirs] = [file, debug].map(|file| file.code_sections().map(Section::range));
        return ours.eq(theirs).then_some(Shift::NONE);
    }
    let distance = |name| {
        let at = |file: &SymbolFile| Some(file.table().landmarks.get(name)?.0);
        Some(Shift(at(file)?.wrapping_sub(at(debug)?)))
    };
    let moved = file.elf.is_none().then(|| ["_stext", "_text"].into_iter().find_map(distance));
    Some(moved.flatten().unwrap_or(Shift::NONE))
}

/// Each kind of file leaves out some symbols, so the shorter list is looked for in the longer.
fn have_same_functions(debug: &SymbolFile, file: &SymbolFile, shift: Shift) -> bool {
    let starts = |file: &SymbolFile, shift: Shift| -> FxHashSet<u64> {
        let own = file.table().functions().filter(|(.., module)| module.is_none());
        // Some lists have Thumb functions at odd addresses.
        own.map(|(address, ..)| shift.apply(address).0 & !1).collect()
    };
    let (ours, theirs) = (starts(file, Shift::NONE), starts(debug, shift));
    let (common, fewer) = (ours.intersection(&theirs).count(), ours.len().min(theirs.len()));
    common > 0 && 1000 * (fewer - common) <= fewer
}
