//! A recording's images, indexed so that no step goes through all of them for each one.

use std::ffi::OsStr;
use std::path::Path;

use kernray_model::{BuildId, Image, ImageId, ImageKind, MachineId, Recording, Role};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::search::Key;

pub struct ImageIndex<'a> {
    images: &'a [Image],
    /// These three are by machine.
    pub are_targets: Vec<bool>,
    kernels: Vec<Option<ImageId>>,
    modules: Vec<Vec<ImageId>>,
    floating: FxHashMap<(MachineId, Key), Vec<&'a Image>>,
    /// The first image that a target may have meant by a name.
    namesakes: FxHashMap<Key, usize>,
    file_names: FxHashSet<&'a str>,
    hosts_builds: FxHashSet<BuildId>,
}

impl<'a> ImageIndex<'a> {
    pub fn of(recording @ Recording { machines, images, .. }: &'a Recording) -> Self {
        let mut all = Self {
            images,
            are_targets: (0..machines.len()).map(|it| recording.is_target(it.into())).collect(),
            kernels: vec![None; machines.len()],
            modules: vec![Vec::new(); machines.len()],
            floating: FxHashMap::default(),
            namesakes: FxHashMap::default(),
            file_names: images.iter().map(Image::file_name).collect(),
            hosts_builds: FxHashSet::default(),
        };
        for (index, image) in images.iter().enumerate() {
            all.add(index, image, machines[image.machine].role);
        }
        all
    }

    fn add(&mut self, index: usize, image: &'a Image, role: Role) {
        let machine = image.machine;
        match image.kind {
            _ if image.is_kernel() => _ = self.kernels[machine.index()].get_or_insert(index.into()),
            ImageKind::Module => self.modules[machine.index()].push(index.into()),
            ImageKind::Floating { .. } => {
                let keys = Key::of_file(image.path.as_ref());
                for key in keys.chain(image.build_id.map(Key::Build)).chain([Key::Standalone]) {
                    self.floating.entry((machine, key)).or_default().push(image);
                }
            }
            _ => {}
        }
        match role {
            Role::Host => self.hosts_builds.extend(image.build_id),
            _ if !self.are_targets[machine.index()] => {}
            _ => Key::of_announced(&image.path)
                .for_each(|key| _ = self.namesakes.entry(key).or_insert(index)),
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

    /// A target's programs that may have run in any address space, and that have a key.
    pub fn floating(&self, machine: MachineId, key: Key) -> &[&'a Image] {
        self.floating.get(&(machine, key)).map_or(&[], Vec::as_slice)
    }

    /// The first of a target's images whose name may mean a file.
    pub fn namesake(&self, file: &Path) -> Option<&'a Image> {
        let first = Key::of_file(file).filter_map(|key| self.namesakes.get(&key)).min()?;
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
