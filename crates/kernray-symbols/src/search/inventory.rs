//! Sorts the user's files by what they could be for, reading as little of each as will tell.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernray_files::{Blob, Compression, raise_open_limit};
use kernray_model::{BuildId, Role, module_name};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::candidate::{Candidate, Origin};
use super::clue::{Class, Clue};
use super::{Given, Scope, Search};
use crate::file::elf::Elf;
use crate::file::{HEAD, Kind};
use crate::once::racing;

/// A given file stays open once it is used, and a process may begin with room for only 256.
const FEW_FILES: usize = 100;

#[derive(Clone)]
pub struct Entry {
    pub candidate: Arc<Candidate>,
    pub class: Class,
    pub build_id: Option<BuildId>,
}

pub struct Inventory {
    entries: Vec<Entry>,
    index: FxHashMap<(Scope, Clue), Vec<usize>>,
}

impl Entry {
    fn clues(&self) -> Vec<Clue> {
        let Self { candidate, class, build_id } = self;
        let mut clues = vec![Clue::Class(class.clone())];
        if matches!(class, Class::Loading { .. }) {
            return clues;
        }
        clues.extend([*build_id, candidate.build_id].into_iter().flatten().map(Clue::Build));
        clues.extend(Clue::of_file(&candidate.given.path));
        // Any program in a system's folders that is linked at the usual address would seem to fit.
        let is_chosen = candidate.origin == Origin::Named || candidate.contents.is_some();
        if *class == Class::Image || *class == Class::Program && is_chosen {
            clues.push(Clue::Standalone);
        }
        clues
    }
}

impl Inventory {
    pub fn take(search: &Search) -> Self {
        let mut entries = match &search.shelf {
            Some(shelf) => racing(&shelf.given, || given(search)).clone(),
            None => given(search),
        };
        entries.par_extend(search.packed.par_iter().map(|packed| {
            let candidate = Candidate::packed(packed).within(search.shelf.as_ref());
            let (class, build_id) = match &packed.module {
                Some(module) => {
                    let (place, build_id) = (packed.given.placement, packed.build_id);
                    (Class::Loading { module: module.clone(), place, build_id }, None)
                }
                None => classify(&candidate),
            };
            Entry { candidate: candidate.into(), class, build_id }
        }));
        let mut index = FxHashMap::<_, Vec<_>>::default();
        for (number, entry) in entries.iter().enumerate() {
            for clue in entry.clues() {
                index.entry((entry.candidate.given.scope, clue)).or_default().push(number);
            }
        }
        Self { entries, index }
    }

    pub fn all(&self) -> &[Entry] {
        &self.entries
    }

    /// The files that may belong to a machine and have any of the clues, in the order given.
    pub fn find(&self, role: Role, clues: impl IntoIterator<Item = Clue>) -> Vec<&Entry> {
        let mut numbers = Vec::<usize>::new();
        for clue in clues {
            let listed = Scope::all_with(role).filter_map(|it| self.index.get(&(it, clue.clone())));
            numbers.extend(listed.flatten());
        }
        numbers.sort();
        numbers.dedup();
        numbers.into_iter().map(|number| &self.entries[number]).collect()
    }
}

fn given(search: &Search) -> Vec<Entry> {
    let mut candidates = Vec::new();
    for given in &search.given {
        if given.path.is_dir() {
            let in_folder = |path| {
                Candidate::new(Given { path, is_kernel: false, ..given.clone() }, Origin::Offered)
            };
            candidates.extend(files_under(&given.path).into_iter().map(in_folder));
        } else {
            candidates.push(Candidate::new(given.clone(), Origin::Named));
        }
    }
    if candidates.len() > FEW_FILES {
        raise_open_limit();
    }
    let entry = |candidate: Candidate| {
        let candidate = candidate.trusted(search.trust).within(search.shelf.as_ref());
        let (class, build_id) = if candidate.origin == Origin::Named {
            classify(&candidate)
        } else {
            glance_at(&candidate.given.path)?
        };
        Some(Entry { candidate: candidate.into(), class, build_id })
    };
    candidates.into_par_iter().filter_map(entry).collect()
}

fn classify(candidate: &Candidate) -> (Class, Option<BuildId>) {
    let Ok(file) = candidate.file() else { return (Class::Unusable, None) };
    let class = match file.kind {
        Kind::PerfMap => perf_map(&file.path),
        Kind::LoadAddresses => Class::LoadAddresses,
        _ if file.is_module() => {
            let stated = file.elf.as_ref().and_then(|elf| elf.module_info("name"));
            Class::Module(module_name(
                &stated.unwrap_or_else(|| file.path.to_string_lossy().into()),
            ))
        }
        _ if file.is_hosted() => Class::Program,
        _ => Class::Image,
    };
    (class, file.build_id)
}

/// A folder may hold a whole kernel tree, so only the start of each file is read, and none is
/// kept open.
fn glance_at(path: &Path) -> Option<(Class, Option<BuildId>)> {
    let name = path.file_name()?.to_string_lossy();
    if name.ends_with(".ko") || name.contains(".ko.") && !name.starts_with('.') {
        return Some((Class::Module(module_name(&name)), None));
    }
    let blob = Blob::open_regular(path).ok()?;
    let mut head = blob.head(HEAD).ok()?;
    if let Some(compression) = Compression::detect(&head) {
        head.clear();
        compression
            .decoder(blob.reader(), blob.len())
            .ok()?
            .take(HEAD)
            .read_to_end(&mut head)
            .ok()?;
    }
    let class = match Kind::of(&head)? {
        Kind::Elf => {
            let elf = Elf::parse(blob.decompressed().ok()?).ok()?;
            // A module's debug file may be filed under its build id.
            let class = match () {
                () if elf.is_relocatable && elf.build_id.is_none() => return None,
                () if elf.is_relocatable => Class::Module(module_name(&name)),
                () if elf.is_hosted => Class::Program,
                () => Class::Image,
            };
            return Some((class, elf.build_id));
        }
        Kind::PerfMap => perf_map(path),
        Kind::LoadAddresses => Class::LoadAddresses,
        Kind::KernelImage | Kind::List | Kind::LinkerMap => Class::Image,
    };
    Some((class, None))
}

fn perf_map(path: &Path) -> Class {
    let pid = || path.file_name()?.to_str()?.strip_prefix("perf-")?.split('.').next()?.parse().ok();
    Class::PerfMap(pid())
}

/// Links to folders are not followed, so that there are no loops.
fn files_under(folder: &Path) -> Vec<PathBuf> {
    let (mut files, mut folders) = (Vec::new(), vec![folder.to_path_buf()]);
    while let Some(folder) = folders.pop() {
        // In a mounted system, most of what /proc and /sys hold is endless or blocks.
        if folder.join("kallsyms").exists() && folder.join("self").exists() {
            files.extend(["kallsyms", "modules"].map(|name| folder.join(name)));
            continue;
        }
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if !is_folder {
                files.push(entry.path());
            } else if entry.file_name() != ".git" && !entry.path().join("kernel/notes").exists() {
                folders.push(entry.path());
            }
        }
    }
    files.sort();
    files
}
