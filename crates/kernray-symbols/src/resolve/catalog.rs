//! A recording's images, indexed so that no step goes through all of them for each one.

use std::ffi::OsStr;
use std::path::Path;

use kernray_model::{BuildId, Image, ImageId, ImageKind, MachineId, Recording, Role};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::search::clue::Clue;

pub struct Catalog<'a> {
    images: &'a [Image],
    /// These two are by machine.
    kernels: Vec<Option<ImageId>>,
    modules: Vec<Vec<ImageId>>,
    floating: FxHashMap<(MachineId, Clue), Vec<&'a Image>>,
    /// The first image that a target may have meant by a name.
    namesakes: FxHashMap<Clue, usize>,
    file_names: FxHashSet<&'a str>,
    hosts_builds: FxHashSet<BuildId>,
}

impl<'a> Catalog<'a> {
    pub fn of(Recording { machines, images, .. }: &'a Recording) -> Self {
        let mut catalog = Self {
            images,
            kernels: vec![None; machines.len()],
            modules: vec![Vec::new(); machines.len()],
            floating: FxHashMap::default(),
            namesakes: FxHashMap::default(),
            file_names: images.iter().map(Image::file_name).collect(),
            hosts_builds: FxHashSet::default(),
        };
        for (index, image) in images.iter().enumerate() {
            catalog.add(index, image, machines[image.machine].role);
        }
        catalog
    }

    fn add(&mut self, index: usize, image: &'a Image, role: Role) {
        let machine = image.machine;
        match image.kind {
            _ if image.is_kernel() => _ = self.kernels[machine.index()].get_or_insert(index.into()),
            ImageKind::Module => self.modules[machine.index()].push(index.into()),
            ImageKind::Floating { .. } => {
                let clues = Clue::of_file(image.path.as_ref());
                for clue in clues.chain(image.build_id.map(Clue::Build)).chain([Clue::Standalone]) {
                    self.floating.entry((machine, clue)).or_default().push(image);
                }
            }
            _ => {}
        }
        match role {
            Role::Host => self.hosts_builds.extend(image.build_id),
            Role::Guest(_) => {}
            Role::Target => Clue::of_announced(&image.path)
                .for_each(|clue| _ = self.namesakes.entry(clue).or_insert(index)),
        }
    }

    pub fn kernel_id(&self, machine: MachineId) -> Option<ImageId> {
        self.kernels[machine.index()]
    }

    pub fn kernel(&self, machine: MachineId) -> Option<&'a Image> {
        Some(&self.images[self.kernel_id(machine)?.index()])
    }

    /// Linux's, of which the recording has maps.
    pub fn modules(&self, machine: MachineId) -> &[ImageId] {
        &self.modules[machine.index()]
    }

    /// A target's programs that may have run in any address space, and that have a clue.
    pub fn floating(&self, machine: MachineId, clue: Clue) -> &[&'a Image] {
        self.floating.get(&(machine, clue)).map_or(&[], Vec::as_slice)
    }

    /// The first of a target's images whose name may mean a file.
    pub fn namesake(&self, file: &Path) -> Option<&'a Image> {
        let first = Clue::of_file(file).filter_map(|clue| self.namesakes.get(&clue)).min()?;
        Some(&self.images[*first])
    }

    /// Whether any image has a file's name.
    pub fn has_name_of(&self, file: &Path) -> bool {
        file.file_name().and_then(OsStr::to_str).is_some_and(|name| self.file_names.contains(name))
    }

    pub fn ran_on_host(&self, build: Option<BuildId>) -> bool {
        build.is_some_and(|build| self.hosts_builds.contains(&build))
    }
}
