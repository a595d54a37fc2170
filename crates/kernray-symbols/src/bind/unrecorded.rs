//! Binds the given files where there is no recording to check them against: each at its own
//! addresses or where the user puts it.

use std::ops::Range;
use std::sync::Arc;

use kernray_model::{
    LinkAddress, MachineId, Note, ObjectKind, Role, RuntimeAddress, Shift, module_name,
};
use rustc_hash::FxHashMap;

use super::debug_file::{self, Part};
use super::module::{Module, layout};
use super::{Binding, BoundFile, Layout};
use crate::file::SymbolFile;
use crate::search::{Candidate, Class, Finder, GivenFile, Origin, Search};

pub type SourceId = usize;

pub struct Source {
    pub bound: BoundFile,
    /// For a module's own file.
    pub module: Option<String>,
}

pub struct Sources {
    finder: Finder,
    all: Vec<Source>,
    /// How many of them, at the start, answer for any address.
    for_any_address: usize,
    /// Modules are read only when they are asked for.
    modules: FxHashMap<String, Range<SourceId>>,
    load_lists: Vec<Arc<SymbolFile>>,
}

impl Sources {
    /// With a note for each named file that is of no use.
    pub fn open(search: Search) -> (Self, Vec<Note>) {
        let finder = Finder::new(search, None);
        let files = finder.inventory.all();
        let lists = files.iter().filter(|given| given.class == Class::LoadAddresses);
        let load_lists = lists.filter_map(|given| given.candidate.file().ok().cloned()).collect();
        let named = || files.iter().filter(|given| given.candidate.origin == Origin::Named);
        let notes = named().filter_map(|given| unusable(&given.candidate)).collect();

        let mut all = linked(&finder);
        let is_alone = all.is_empty();
        let modules: Vec<_> = named()
            .filter(|given| is_alone || given.candidate.given.placement.is_some())
            .filter_map(|given| module(&finder, given, &[], None))
            .collect();
        all.extend(modules);
        (
            Self {
                finder,
                for_any_address: all.len(),
                all,
                modules: FxHashMap::default(),
                load_lists,
            },
            notes,
        )
    }

    /// Those that may hold an address.
    pub fn for_address(&mut self, address: RuntimeAddress) -> Vec<SourceId> {
        let loaded = self.load_lists.iter().find_map(|list| list.load_addresses.module_at(address));
        let module =
            loaded.map(|(name, _)| name.to_owned()).and_then(|name| self.module(&name).next());
        module.into_iter().chain(0..self.for_any_address).collect()
    }

    /// Those that may have a function of a module, or of none. The best come first.
    pub fn for_name(&mut self, module: Option<&str>) -> Vec<SourceId> {
        let own = module.map(|name| self.module(&module_name(name))).unwrap_or_default();
        // A lone module is asked even without its name.
        let is_alone = module.is_none() && self.all.iter().all(|source| source.module.is_some());
        let others =
            (0..self.for_any_address).filter(|&id| is_alone || self.all[id].module.is_none());
        if own.is_empty() { others.collect() } else { own.collect() }
    }

    /// Those that were given as files, and not in a folder.
    pub fn named_modules(&self) -> impl Iterator<Item = String> {
        self.finder.inventory.all().iter().filter_map(|given| match &given.class {
            Class::Module(name) if given.candidate.origin == Origin::Named => Some(name.clone()),
            _ => None,
        })
    }

    /// A folder may have one for each of several kernels.
    fn module(&mut self, name: &str) -> Range<SourceId> {
        if let Some(known) = self.modules.get(name) {
            return known.clone();
        }
        let start = self.load_lists.iter().find_map(|list| list.load_addresses.start_of(name));
        let class = Class::Module(name.into());
        let files = self.finder.inventory.all().iter().filter(|given| given.class == class);
        let first = self.all.len();
        self.all.extend(files.filter_map(|it| module(&self.finder, it, &self.load_lists, start)));
        self.modules.insert(name.into(), first..self.all.len());
        first..self.all.len()
    }
}

impl std::ops::Index<SourceId> for Sources {
    type Output = Source;

    fn index(&self, id: SourceId) -> &Source {
        &self.all[id]
    }
}

impl Source {
    /// Whether it is a module that lay nobody knows where.
    pub fn is_unplaced(&self) -> bool {
        matches!(&self.bound.layout, Layout::Sections(all) if all.iter().any(|it| it.0.start.0 == 0))
    }

    /// Where an address of the file ran. In a module that lay nobody knows where: how far it is
    /// into its section.
    pub fn shown(&self, address: LinkAddress) -> RuntimeAddress {
        let in_section = || RuntimeAddress(self.bound.file.stated(address).0);
        match &self.bound.layout {
            Layout::Shifted(shift) => shift.apply(address),
            Layout::Sections(sections) => sections
                .iter()
                .find_map(|(range, shift)| {
                    Some(shift.apply(address)).filter(|it| range.contains(it))
                })
                .unwrap_or_else(in_section),
            Layout::Segments(_) => RuntimeAddress(address.0),
        }
    }
}

/// The files that have their functions at addresses. What a folder holds counts only if no such
/// file was named, and its programs only if it has no kernel.
fn linked(finder: &Finder) -> Vec<Source> {
    let tiers: [fn(&GivenFile) -> bool; 3] = [
        |given| {
            given.candidate.origin == Origin::Named
                && matches!(given.class, Class::Image | Class::Program | Class::PerfMap(_))
        },
        |given| given.class == Class::Image,
        |given| given.class == Class::Program,
    ];
    let of_tier = |tier: fn(&GivenFile) -> bool| -> Vec<_> {
        finder.inventory.all().iter().filter(|given| tier(given)).collect()
    };
    let mut files = tiers.into_iter().map(of_tier).find(|it| !it.is_empty()).unwrap_or_default();
    // A file without DWARF comes first, and takes in its debug file.
    files.sort_by_key(|given| debug_file::has_dwarf(&given.candidate));
    let mut sources: Vec<Source> = Vec::new();
    for GivenFile { candidate, class, .. } in files {
        let Ok(file) = candidate.file() else { continue };
        let is_same = |other: &Arc<SymbolFile>| {
            Arc::ptr_eq(other, file) || other.build_id.is_some() && other.build_id == file.build_id
        };
        let is_taken = |Source { bound, .. }: &Source| {
            is_same(&bound.file) || bound.dwarf().is_some_and(|debug| is_same(&debug.file))
        };
        let shift = match candidate.given.placement {
            None if sources.iter().any(is_taken) => continue,
            placement => placement.and_then(|it| it.shift_of(file)).unwrap_or_default(),
        };
        let kind = if *class == Class::Image { ObjectKind::Kernel } else { ObjectKind::Program };
        let bound = with_dwarf(finder, kind, BoundFile::new(file, Layout::Shifted(shift)));
        sources.push(Source { bound, module: None });
    }
    sources
}

/// Without a place, its `.text` starts at 0, as other tools have it.
fn module(
    finder: &Finder,
    given: &GivenFile,
    load_lists: &[Arc<SymbolFile>],
    start: Option<RuntimeAddress>,
) -> Option<Source> {
    let Class::Module(name) = &given.class else { return None };
    let (file, placement) = (given.candidate.file().ok()?, given.candidate.given.placement);
    let sections = if placement.is_some() || start.is_some() {
        layout::place(file, &Module::unmapped(name, start), placement, None, load_lists)
            .unwrap_or_default()
    } else {
        let text = file.elf.as_ref()?.section(".text").into_iter();
        let zero = RuntimeAddress(0);
        text.map(|text| (zero..RuntimeAddress(text.size), Shift::between(text.address, zero)))
            .collect()
    };
    let bound =
        with_dwarf(finder, ObjectKind::Module, BoundFile::new(file, Layout::Sections(sections)));
    Some(Source { bound, module: Some(name.clone()) })
}

fn with_dwarf(finder: &Finder, kind: ObjectKind, mut bound: BoundFile) -> BoundFile {
    if !bound.file.has_dwarf() {
        let path = std::path::absolute(&bound.file.path).unwrap_or_default();
        let object = Binding::new(MachineId(0), kind, &path.to_string_lossy(), Vec::new()).object;
        bound.debug = debug_file::find(Part::Dwarf, finder, Role::Host, &object, &bound);
        let is_stripped = bound.file.elf.as_ref().is_some_and(|elf| !elf.has_full_symbols());
        let debug = bound.debug.as_ref().filter(|_| is_stripped);
        bound.split = debug.map(|debug| debug.file.clone());
    }
    bound
}

fn unusable(candidate: &Candidate) -> Option<Note> {
    let why = candidate.file().err()?;
    let message = format!("{} was not used: it {}", candidate.given.path.display(), why.evidence);
    Some(
        Note::warning(why.reason.code(), message)
            .fix("give an ELF file, a kallsyms or a linker map"),
    )
}
