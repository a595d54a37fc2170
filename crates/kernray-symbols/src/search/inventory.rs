//! Sorts the user's files by what they could be for, reading as little of each as will tell.

use std::io::Read;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use kernray_files::{Blob, Compression, raise_open_limit};
use kernray_model::{BuildId, Role, RuntimeAddress, module_name};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::builds::Builds;
use super::{Candidate, Class, Given, Key, Origin, Scope, Search, files_under};
use crate::elf::Elf;
use crate::file::{HEAD, Kind, pe};
use crate::once::racing;

/// A file stays open once it is used, and a process may begin with room for only 256.
pub const FEW_FILES: usize = 100;
const KERNELS: [Key; 2] = [Key::Class(Class::Image), Key::Class(Class::Unusable)];

#[derive(Clone)]
pub struct GivenFile {
    pub candidate: Arc<Candidate>,
    pub class: Class,
    pub build_id: Option<BuildId>,
    /// See [`Kind::is_binary`].
    pub is_binary: bool,
}

pub struct Inventory {
    files: Vec<GivenFile>,
    index: Index,
    /// Made when a guest first asks, since it takes reading the files.
    builds: OnceLock<Option<Builds>>,
}

/// The numbers of the files that have each key.
#[derive(Default)]
pub(super) struct Index(FxHashMap<(Scope, Key), Vec<usize>>);

/// A file's class and build id, and whether it is binary.
type Description = (Class, Option<BuildId>, bool);

impl GivenFile {
    fn new(candidate: Candidate, (class, build_id, is_binary): Description) -> Self {
        Self { candidate: candidate.into(), class, build_id, is_binary }
    }

    fn keys(&self) -> Vec<Key> {
        let Self { candidate, class, build_id, is_binary } = self;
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
        if *class == Class::Image && *is_binary {
            keys.push(Key::Binary { has_build_id: build_id.is_some() });
        }
        keys
    }
}

impl Index {
    pub fn of<'a>(files: impl Iterator<Item = (usize, &'a GivenFile)>) -> Self {
        let mut index = Self::default();
        for (number, file) in files {
            for key in file.keys() {
                index.0.entry((file.candidate.given.scope, key)).or_default().push(number);
            }
        }
        index
    }

    fn find(&self, role: Role, keys: impl IntoIterator<Item = Key>) -> Vec<usize> {
        let mut numbers = Vec::new();
        for key in keys {
            let listed = Scope::all_with(role).filter_map(|it| self.0.get(&(it, key.clone())));
            numbers.extend(listed.flatten());
        }
        numbers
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
            let description = match &packed.module {
                Some(module) => {
                    let (placement, build_id) = (packed.given.placement, packed.build_id);
                    (Class::Loading { module: module.clone(), placement, build_id }, None, false)
                }
                None => classify(&candidate),
            };
            GivenFile::new(candidate, description)
        }));
        Self { index: Index::of(files.iter().enumerate()), files, builds: OnceLock::new() }
    }

    pub fn all(&self) -> &[GivenFile] {
        &self.files
    }

    /// The files that may belong to a machine and have any of the keys, in the order given.
    pub fn find(&self, role: Role, keys: impl IntoIterator<Item = Key>) -> Vec<&GivenFile> {
        self.in_order(self.index.find(role, keys))
    }

    /// The files that may be a machine's kernel. Those that cannot be read may have been meant for it.
    pub fn kernels(&self, role: Role) -> Vec<&GivenFile> {
        self.find(role, KERNELS)
    }

    /// The same for a guest, but with only the first file of each build and those that start where
    /// `locate` puts that one. `None` if there are too few to leave any out.
    pub fn likely_kernels(
        &self,
        role: Role,
        id: Option<BuildId>,
        locate: impl Fn(&Arc<Candidate>) -> Option<RuntimeAddress>,
    ) -> Option<Vec<&GivenFile>> {
        let builds = self.builds(role).filter(|_| !id.is_some_and(|id| id.is_hash()))?;
        let mut numbers = builds.others.find(role, KERNELS);
        for build in builds.possible(id) {
            numbers.push(build.first);
            if !build.is_one_file()
                && let Some(start) = locate(&self.files[build.first].candidate)
            {
                numbers.extend(build.starting_at(start));
            }
        }
        Some(self.in_order(numbers))
    }

    /// Whether a file that [`Self::likely_kernels`] may leave out lists modules.
    pub fn may_leave_out_modules(&self, role: Role) -> bool {
        self.builds(role).is_some_and(|builds| builds.has_modules)
    }

    /// The file that was tried in place of this one, if it was left out.
    pub fn stand_in(&self, file: &GivenFile) -> Option<&GivenFile> {
        Some(&self.files[self.builds.get()?.as_ref()?.first_like(file)?])
    }

    /// The files that may be laid over samples that come with no map, but for known systems' kernels.
    pub fn standalone(&self, role: Role) -> impl Iterator<Item = &GivenFile> {
        let index = self.builds(role).map_or(&self.index, |builds| &builds.others);
        let files = self.in_order(index.find(role, [Key::Standalone])).into_iter();
        files.filter(|it| it.candidate.file().is_ok_and(|file| !file.os().is_known()))
    }

    fn builds(&self, role: Role) -> Option<&Builds> {
        let is_guest = matches!(role, Role::Guest(_));
        is_guest.then(|| racing(&self.builds, || Builds::of(&self.files)).as_ref())?
    }

    fn in_order(&self, mut numbers: Vec<usize>) -> Vec<&GivenFile> {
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
        let description = if candidate.origin == Origin::Named {
            classify(&candidate)
        } else {
            classify_by_head(&candidate.given.path)?
        };
        Some(GivenFile::new(candidate, description))
    };
    candidates.into_par_iter().filter_map(classified).collect()
}

fn classify(candidate: &Candidate) -> Description {
    let Ok(file) = candidate.file() else { return (Class::Unusable, None, false) };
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
    (class, file.build_id, file.kind.is_binary())
}

/// A folder may hold a whole kernel tree, so only the start of each file is read, and none is
/// kept open.
fn classify_by_head(path: &Path) -> Option<Description> {
    let name = path.file_name()?.to_string_lossy();
    if name.ends_with(".ko") || name.contains(".ko.") && !name.starts_with('.') {
        return Some((Class::Module(module_name(&name)), None, true));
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
        return Some((Class::Image, None, true));
    }
    let kind = Kind::of(&head)?;
    let class = match kind {
        Kind::Elf => {
            let elf = Elf::parse(blob.decompressed().ok()?).ok()?;
            // A module's debug file may be filed under its build id.
            let class = match () {
                () if elf.is_relocatable && elf.build_id.is_none() => return None,
                () if elf.is_relocatable => Class::Module(module_name(&name)),
                () if elf.is_hosted => Class::Program,
                () => Class::Image,
            };
            return Some((class, elf.build_id, true));
        }
        Kind::PerfMap => perf_map(path),
        Kind::LoadAddresses => Class::LoadAddresses,
        Kind::KernelImage | Kind::List | Kind::LinkerMap => Class::Image,
    };
    Some((class, None, kind.is_binary()))
}

fn perf_map(path: &Path) -> Class {
    let pid = || path.file_name()?.to_str()?.strip_prefix("perf-")?.split('.').next()?.parse().ok();
    Class::PerfMap(pid())
}
