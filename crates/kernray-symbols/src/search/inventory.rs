//! Sorts the user's files by what they could be for, reading as little of each as will tell.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use kernray_files::{Blob, Compression, raise_open_limit};
use kernray_model::{BuildId, Role, module_name};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{Candidate, Class, Given, Key, Origin, Scope, Search, files_under};
use crate::elf::Elf;
use crate::file::{HEAD, Kind, pe};
use crate::once::racing;

/// A file stays open once it is used, and a process may begin with room for only 256.
pub const FEW_FILES: usize = 100;

#[derive(Clone)]
pub struct GivenFile {
    pub candidate: Arc<Candidate>,
    pub class: Class,
    pub build_id: Option<BuildId>,
}

pub struct Inventory {
    files: Vec<GivenFile>,
    index: FxHashMap<(Scope, Key), Vec<usize>>,
}

impl GivenFile {
    fn keys(&self) -> Vec<Key> {
        let Self { candidate, class, build_id } = self;
        let mut keys = vec![Key::Class(class.clone())];
        if matches!(class, Class::Loading { .. }) {
            return keys;
        }
        keys.extend([*build_id, candidate.build_id].into_iter().flatten().map(Key::Build));
        keys.extend(Key::of_file(&candidate.given.path));
        // Any program in a system's folders that is linked at the usual address would seem to fit.
        let is_chosen = candidate.origin == Origin::Named || candidate.contents.is_some();
        if *class == Class::Image || *class == Class::Program && is_chosen {
            keys.push(Key::Standalone);
        }
        keys
    }
}

impl Inventory {
    pub fn take(search: &Search) -> Self {
        let mut files = match &search.kept {
            Some(kept) => racing(&kept.given, || given(search)).clone(),
            None => given(search),
        };
        files.par_extend(search.packed.par_iter().map(|packed| {
            let candidate = Candidate::packed(packed).within(search.file_cache());
            let (class, build_id) = match &packed.module {
                Some(module) => {
                    let (placement, build_id) = (packed.given.placement, packed.build_id);
                    (Class::Loading { module: module.clone(), placement, build_id }, None)
                }
                None => classify(&candidate),
            };
            GivenFile { candidate: candidate.into(), class, build_id }
        }));
        let mut index = FxHashMap::<_, Vec<_>>::default();
        for (number, file) in files.iter().enumerate() {
            for key in file.keys() {
                index.entry((file.candidate.given.scope, key)).or_default().push(number);
            }
        }
        Self { files, index }
    }

    pub fn all(&self) -> &[GivenFile] {
        &self.files
    }

    /// The files that may belong to a machine and have any of the keys, in the order given.
    pub fn find(&self, role: Role, keys: impl IntoIterator<Item = Key>) -> Vec<&GivenFile> {
        let mut numbers = Vec::<usize>::new();
        for key in keys {
            let listed = Scope::all_with(role).filter_map(|it| self.index.get(&(it, key.clone())));
            numbers.extend(listed.flatten());
        }
        numbers.sort();
        numbers.dedup();
        numbers.into_iter().map(|number| &self.files[number]).collect()
    }
}

fn given(search: &Search) -> Vec<GivenFile> {
    let mut candidates = Vec::new();
    for given in &search.given {
        if given.path.is_dir() {
            let in_folder = |path| {
                Candidate::new(Given { path, is_kernel: false, ..given.clone() }, Origin::Offered)
            };
            candidates.extend(files_under(&given.path).map(in_folder));
        } else {
            candidates.push(Candidate::new(given.clone(), Origin::Named));
        }
    }
    if candidates.len() > FEW_FILES {
        raise_open_limit();
    }
    let classified = |candidate: Candidate| {
        let candidate = candidate.forced(search.force).within(search.file_cache());
        let (class, build_id) = if candidate.origin == Origin::Named {
            classify(&candidate)
        } else {
            classify_by_head(&candidate.given.path)?
        };
        Some(GivenFile { candidate: candidate.into(), class, build_id })
    };
    candidates.into_par_iter().filter_map(classified).collect()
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
fn classify_by_head(path: &Path) -> Option<(Class, Option<BuildId>)> {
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
    if pe::looks_like(&head) && name.to_lowercase().ends_with(".efi") {
        return Some((Class::Image, None));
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
