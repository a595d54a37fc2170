//! The kernels that were given for no one guest, grouped by build, so that each guest need not be
//! tried with all of them.

use std::collections::hash_map::Entry;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use kernray_model::{BuildId, RuntimeAddress};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::inventory::Index;
use super::{Class, GivenFile, Scope};

/// So many are simply all tried, which lets `explain` give its verdict on each.
const FEW_KERNELS: usize = 8;

/// A file is known by its number in the inventory.
#[derive(Default)]
pub struct Builds {
    /// By build id, if they have one.
    builds: FxHashMap<Option<BuildId>, Vec<Build>>,
    /// For each path, the first file of its build.
    firsts: FxHashMap<PathBuf, usize>,
    /// All the files that are in no build.
    pub(super) others: Index,
    pub has_modules: bool,
}

/// Files with the same functions, though a kallsyms has them where its boot put them.
pub(super) struct Build {
    pub first: usize,
    /// By where the kernel starts in them. Of files that are alike in all, only the first.
    by_start: FxHashMap<RuntimeAddress, Vec<usize>>,
}

struct Fingerprint {
    id: Option<BuildId>,
    /// A hash of the kernel's functions, at their distances from `start`.
    kernel: u64,
    start: RuntimeAddress,
    modules: Option<u64>,
}

impl Builds {
    /// `None` if there are few.
    pub(super) fn of(files: &[GivenFile]) -> Option<Self> {
        let shared = files.par_iter().enumerate().filter(|(_, file)| is_shared_kernel(file));
        let shared: Vec<_> = shared.map(|(number, _)| number).collect();
        if shared.len() <= FEW_KERNELS {
            return None;
        }
        let prints =
            shared.into_par_iter().filter_map(|it| Some((it, Fingerprint::of(&files[it])?)));
        let (mut all, mut positions) = (Self::default(), FxHashMap::default());
        let (mut grouped, mut distinct) = (FxHashSet::default(), FxHashSet::default());
        for (number, Fingerprint { id, kernel, start, modules }) in prints.collect::<Vec<_>>() {
            let builds = all.builds.entry(id).or_default();
            let position = match positions.entry((id, kernel)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    builds.push(Build { first: number, by_start: FxHashMap::default() });
                    *new.insert(builds.len() - 1)
                }
            };
            let build = &mut builds[position];
            if distinct.insert((build.first, start, modules)) {
                build.by_start.entry(start).or_default().push(number);
            }
            all.firsts.insert(files[number].candidate.given.path.clone(), build.first);
            all.has_modules |= modules.is_some();
            grouped.insert(number);
        }
        all.others = Index::of(files.iter().enumerate().filter(|(it, _)| !grouped.contains(it)));
        Some(all)
    }

    /// Those that a recorded build id does not rule out.
    pub(super) fn possible(&self, recorded: Option<BuildId>) -> Vec<&Build> {
        match recorded {
            None => self.builds.values().flatten().collect(),
            id => [id, None].iter().filter_map(|id| self.builds.get(id)).flatten().collect(),
        }
    }

    pub(super) fn first_like(&self, file: &GivenFile) -> Option<usize> {
        self.firsts.get(&file.candidate.given.path).copied()
    }
}

impl Build {
    pub fn is_one_file(&self) -> bool {
        self.by_start.len() == 1 && self.by_start.values().all(|files| files.len() == 1)
    }

    pub fn starting_at(&self, start: RuntimeAddress) -> &[usize] {
        self.by_start.get(&start).map_or(&[], Vec::as_slice)
    }
}

fn is_shared_kernel(GivenFile { candidate, class, .. }: &GivenFile) -> bool {
    *class == Class::Image
        && matches!(candidate.given.scope, Scope::Any | Scope::AnyGuest)
        && candidate.given.placement.is_none()
        && candidate.file().is_ok_and(|file| file.os().is_known())
}

impl Fingerprint {
    fn of(GivenFile { candidate, is_binary, .. }: &GivenFile) -> Option<Self> {
        let file = candidate.file().ok()?;
        let start = file.regions().iter().map(|region| region.start.0).min()?;
        let (mut kernel, mut modules) = (DefaultHasher::new(), DefaultHasher::new());
        for (address, name, module) in file.table().functions() {
            match module {
                None => (address.0.wrapping_sub(start), name).hash(&mut kernel),
                Some(module) => (address.0, name, module).hash(&mut modules),
            }
        }
        (file.kind, file.bits, file.elf.is_some()).hash(&mut kernel);
        // Equal functions may hold different code.
        if *is_binary && file.build_id.is_none() {
            file.path.hash(&mut kernel);
        }
        Some(Self {
            id: file.build_id.or(candidate.build_id),
            kernel: kernel.finish(),
            start: RuntimeAddress(start),
            modules: file.table().has_modules().then(|| modules.finish()),
        })
    }
}
