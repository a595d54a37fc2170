//! The given files, each laid over its addresses and joined with its DWARF.

use std::sync::{Arc, LazyLock};

use kernray_model::{
    LinkAddress, MachineId, Note, ObjectKind, Recording, Role, RuntimeAddress, Shift, module_name,
};
use rustc_hash::FxHashMap;

use crate::file::SymbolFile;
use crate::resolve::claim::{Claim, Layout, Placed};
use crate::resolve::debug_file::{self, Part};
use crate::resolve::module::{Module, layout};
use crate::search::candidate::{Candidate, Origin};
use crate::search::clue::Class;
use crate::search::inventory::Entry;
use crate::search::places::Places;
use crate::search::{Placement, Search};

pub type SourceId = usize;

pub struct Source {
    pub placed: Placed,
    /// For a module's own file.
    pub module: Option<String>,
}

pub struct Sources<'a> {
    places: Places<'a>,
    all: Vec<Source>,
    /// How many of them, at the start, answer for any address.
    placed: usize,
    /// Modules are read only when they are asked for.
    modules: FxHashMap<String, Option<SourceId>>,
    load_lists: Vec<Arc<SymbolFile>>,
}

impl<'a> Sources<'a> {
    /// With a note for each named file that is of no use.
    pub fn open(search: &'a Search) -> (Self, Vec<Note>) {
        static NOTHING: LazyLock<Recording> = LazyLock::new(Recording::default);
        let places = Places::new(search, &NOTHING);
        let entries = places.inventory.all();
        let lists = entries.iter().filter(|entry| entry.class == Class::LoadAddresses);
        let load_lists = lists.filter_map(|entry| entry.candidate.file().ok().cloned()).collect();
        let named = || entries.iter().filter(|entry| entry.candidate.origin == Origin::Named);
        let notes = named().filter_map(|entry| unusable(&entry.candidate)).collect();

        let mut all = linked(&places);
        let is_alone = all.is_empty();
        let placed_modules: Vec<_> = named()
            .filter(|entry| is_alone || entry.candidate.given.placement.is_some())
            .filter_map(|entry| module(&places, entry, &[], None))
            .collect();
        all.extend(placed_modules);
        (Self { places, placed: all.len(), all, modules: FxHashMap::default(), load_lists }, notes)
    }

    /// Those that may hold an address.
    pub fn for_address(&mut self, address: RuntimeAddress) -> Vec<SourceId> {
        let loaded = self.load_lists.iter().find_map(|list| list.load_addresses.module_at(address));
        let module = loaded.map(|(name, _)| name.to_owned()).and_then(|name| self.module(&name));
        module.into_iter().chain(0..self.placed).collect()
    }

    /// Those that may have a function of a module, or of none. The best come first.
    pub fn for_name(&mut self, module: Option<&str>) -> Vec<SourceId> {
        let own = module.and_then(|name| self.module(&module_name(name)));
        // A lone module is asked even without its name.
        let is_alone = module.is_none() && self.all.iter().all(|source| source.module.is_some());
        let others = (0..self.placed).filter(|&id| is_alone || self.all[id].module.is_none());
        own.map_or_else(|| others.collect(), |own| vec![own])
    }

    fn module(&mut self, name: &str) -> Option<SourceId> {
        if let Some(&known) = self.modules.get(name) {
            return known;
        }
        let start = self.load_lists.iter().find_map(|list| list.load_addresses.start_of(name));
        let class = Class::Module(name.into());
        let entries = self.places.inventory.all().iter().filter(|entry| entry.class == class);
        let mut sources =
            entries.filter_map(|entry| module(&self.places, entry, &self.load_lists, start));
        let id = sources.next().map(|source| {
            self.all.push(source);
            self.all.len() - 1
        });
        self.modules.insert(name.into(), id);
        id
    }
}

impl std::ops::Index<SourceId> for Sources<'_> {
    type Output = Source;

    fn index(&self, id: SourceId) -> &Source {
        &self.all[id]
    }
}

impl Source {
    /// Where an address of the file ran. In a module that lay nobody knows where: how far it is
    /// into its section.
    pub fn shown(&self, address: LinkAddress) -> RuntimeAddress {
        let in_section = || RuntimeAddress(self.placed.file.stated(address).0);
        match &self.placed.layout {
            Layout::Shifted(shift) => shift.apply(address),
            Layout::Pieces(pieces) => pieces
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
fn linked(places: &Places) -> Vec<Source> {
    let tiers: [fn(&Entry) -> bool; 3] = [
        |entry| {
            entry.candidate.origin == Origin::Named
                && matches!(entry.class, Class::Image | Class::Program | Class::PerfMap(_))
        },
        |entry| entry.class == Class::Image,
        |entry| entry.class == Class::Program,
    ];
    let of_tier = |tier: fn(&Entry) -> bool| -> Vec<_> {
        places.inventory.all().iter().filter(|entry| tier(entry)).collect()
    };
    let mut entries = tiers.into_iter().map(of_tier).find(|it| !it.is_empty()).unwrap_or_default();
    // A file without DWARF comes first, and takes in its debug file.
    entries.sort_by_key(|entry| debug_file::has_dwarf(&entry.candidate));
    let mut sources: Vec<Source> = Vec::new();
    for Entry { candidate, class, .. } in entries {
        let Ok(file) = candidate.file() else { continue };
        let is_same = |other: &Arc<SymbolFile>| {
            Arc::ptr_eq(other, file) || other.build_id.is_some() && other.build_id == file.build_id
        };
        let is_taken = |Source { placed, .. }: &Source| {
            is_same(&placed.file) || placed.debug.as_ref().is_some_and(|debug| is_same(&debug.file))
        };
        let shift = match candidate.given.placement {
            Some(Placement::Shifted(shift)) => shift,
            Some(Placement::At(start)) => {
                Shift::between(file.first_loaded().unwrap_or_default(), start)
            }
            None if sources.iter().any(is_taken) => continue,
            None => Shift::NONE,
        };
        let kind = if *class == Class::Image { ObjectKind::Kernel } else { ObjectKind::Program };
        let placed = with_dwarf(places, kind, Placed::new(file, Layout::Shifted(shift)));
        sources.push(Source { placed, module: None });
    }
    sources
}

/// Without a place, its `.text` starts at 0, as other tools have it.
fn module(
    places: &Places,
    entry: &Entry,
    load_lists: &[Arc<SymbolFile>],
    start: Option<RuntimeAddress>,
) -> Option<Source> {
    let Class::Module(name) = &entry.class else { return None };
    let (file, placement) = (entry.candidate.file().ok()?, entry.candidate.given.placement);
    let pieces = if placement.is_some() || start.is_some() {
        layout::place(file, &Module::unmapped(name, start), placement, None, load_lists)
            .unwrap_or_default()
    } else {
        let text = file.elf.as_ref()?.section(".text").into_iter();
        let zero = RuntimeAddress(0);
        text.map(|text| (zero..RuntimeAddress(text.size), Shift::between(text.address, zero)))
            .collect()
    };
    let placed = with_dwarf(places, ObjectKind::Module, Placed::new(file, Layout::Pieces(pieces)));
    Some(Source { placed, module: Some(name.clone()) })
}

fn with_dwarf(places: &Places, kind: ObjectKind, mut placed: Placed) -> Placed {
    if !placed.file.has_dwarf() {
        let path = std::path::absolute(&placed.file.path).unwrap_or_default();
        let object = Claim::new(MachineId(0), kind, &path.to_string_lossy(), Vec::new()).object;
        placed.debug = debug_file::find(Part::Dwarf, places, Role::Host, &object, &placed);
        let is_stripped = placed.file.elf.as_ref().is_some_and(|elf| !elf.has_full_symbols());
        let debug = placed.debug.as_ref().filter(|_| is_stripped);
        placed.table = debug.map(|debug| placed.file.table_with(Some(&debug.file)).into());
    }
    placed
}

fn unusable(candidate: &Candidate) -> Option<Note> {
    let why = candidate.file().err()?;
    let message = format!("{} was not used: it {}", candidate.given.path.display(), why.evidence);
    Some(
        Note::warning(why.reason.code(), message)
            .fix("give an ELF file, a kallsyms or a linker map"),
    )
}
