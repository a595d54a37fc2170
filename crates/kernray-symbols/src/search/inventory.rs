//! Sorts the user's files by what they could be for, reading as little of each as will tell.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernray_files::{Blob, Compression};
use kernray_model::{BuildId, Role, module_name};
use rayon::prelude::*;

use super::candidate::{Candidate, Origin};
use super::{Given, Search};
use crate::file::elf::Elf;
use crate::file::{HEAD, Kind};
use crate::once::racing;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Class {
    /// A program or library for an operating system.
    Program,
    /// Anything else with functions at their addresses: any kernel, or a program for one.
    Image,
    Module(String),
    /// Saved about one loading of a module, and read only if that has frames.
    Loading(String),
    PerfMap,
    LoadAddresses,
    Unusable,
}

#[derive(Clone)]
pub struct Entry {
    pub candidate: Arc<Candidate>,
    pub class: Class,
    pub build_id: Option<BuildId>,
}

pub struct Inventory {
    entries: Vec<Entry>,
}

impl Inventory {
    pub fn take(search: &Search) -> Self {
        let mut entries = match &search.shelf {
            Some(shelf) => racing(&shelf.given, || given(search)).clone(),
            None => given(search),
        };
        entries.par_extend(search.packed.par_iter().map(|packed| {
            let candidate = Candidate::new(packed.given.clone(), Origin::Offered)
                .holding(packed.contents.clone());
            let candidate =
                candidate.of_build(packed.build_id).trusted(packed.is_forced).within(search);
            let (class, build_id) = match &packed.module {
                Some(module) => (Class::Loading(module.clone()), None),
                None => classify(&candidate),
            };
            Entry { candidate: candidate.into(), class, build_id }
        }));
        Self { entries }
    }

    pub fn all(&self) -> &[Entry] {
        &self.entries
    }

    /// The files that may belong to a machine.
    pub fn of(&self, role: Role) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.candidate.given.scope.includes(role))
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
    let entry = |candidate: Candidate| {
        let candidate = candidate.trusted(search.trust).within(search);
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
        Kind::PerfMap => Class::PerfMap,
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
        Kind::PerfMap => Class::PerfMap,
        Kind::LoadAddresses => Class::LoadAddresses,
        Kind::KernelImage | Kind::List | Kind::LinkerMap => Class::Image,
    };
    Some((class, None))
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
