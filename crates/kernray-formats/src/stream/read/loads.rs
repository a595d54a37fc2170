//! What one boot loaded: its kernel, and the images in its address spaces.

use std::collections::BTreeMap;
use std::ops::Range;

use kernray_model::{
    Image, ImageId, ImageKind, Interner, Location, MachineId, Mode, ObjectKind, RuntimeAddress,
};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::announcement::Announcement;
use super::functions::Functions;
use super::kernel::Kernel;
use super::registry::Registry;
use super::space::{Lifetimes, Space};
use crate::stream::clock::Moment;
use crate::stream::wire::{self, Load, Map, Unload};

/// The kernel's address space, which is part of every other.
const SHARED: u64 = 0;

#[derive(Default)]
pub struct Loads {
    pub kernel: Kernel,
    pub functions: Functions,
    /// Programs whose address space is unknown.
    floating: Interner<Announcement>,
    spaces: BTreeMap<u64, Lifetimes>,
}

impl Loads {
    pub fn load(&mut self, record: &Load, moment: Moment) {
        let (load, since) = (Announcement::of(record), record.time.map(|_| moment));
        if load.kind == wire::ImageKind::Kernel {
            // What came at some time, such as firmware, gives way to what was always there.
            let shared = self.spaces.entry(SHARED).or_default();
            if since.is_none()
                && !self.kernel.agrees_with(&load, false)
                && !shared.is_loaded(&load)
                && let Some((since, other)) = self.kernel.take_provisional()
            {
                shared.load(other, Some(since), since);
            }
            if self.kernel.agrees_with(&load, since.is_some()) {
                return self.kernel.merge(load, since);
            }
        }
        if load.is_program() && record.space == SHARED {
            self.floating.intern(load);
        } else {
            if record.space == SHARED {
                self.functions.follow(&load);
            }
            self.spaces.entry(record.space).or_default().load(load, since, moment);
        }
    }

    pub fn map(&mut self, record: &Map, moment: Moment) {
        let (map, since) = (Announcement::of_map(record), record.time.map(|_| moment));
        self.spaces.entry(record.space).or_default().load(map, since, moment);
    }

    pub fn unload(&mut self, record: &Unload, moment: Moment) {
        if let Some(space) = self.spaces.get_mut(&record.space) {
            space.unload(RuntimeAddress(record.start), moment);
        }
    }

    /// It is yet to be given its machine.
    pub fn kernel_image(&self) -> Image {
        let image = self.kernel.image();
        match (&image.kind, self.functions.anchor.clone()) {
            (ImageKind::Announced { shift: None, .. }, anchor @ Some(_)) => {
                Image { kind: ImageKind::Kernel { anchor }, ..image }
            }
            _ => image,
        }
    }

    pub fn replay(
        mut self,
        machine: MachineId,
        kernel: ImageId,
        registry: &mut Registry,
    ) -> Spaces {
        if self.functions.anchor.is_some() {
            registry.list_functions(kernel, self.functions.of_kernel);
        }
        let mut image_of = |load: &Announcement| {
            let is_module = load.kind == wire::ImageKind::Module;
            let kind = if is_module { ObjectKind::Module } else { ObjectKind::Program };
            let image = registry.mapped(load.image(machine, kind), load.mapped);
            if let Some(functions) = self.functions.of_loads.remove(load) {
                registry.list_functions(image, functions);
            }
            image
        };
        let images = self.spaces.values().map(|it| it.loads().map(&mut image_of).collect());
        let images: Vec<Vec<_>> = images.collect();
        let spaces = Vec::from_iter(self.spaces).into_par_iter().zip(images);
        let by_id = spaces.map(|((id, it), images)| (id, it.replay(images))).collect();
        for load in self.floating.iter() {
            let kind = ImageKind::Floating { shift: load.shift };
            registry.image(Image { kind, ..load.image(machine, ObjectKind::Program) });
        }
        Spaces { kernel: self.kernel.merged.unwrap_or_default().range(), by_id }
    }
}

#[derive(Default)]
pub struct Spaces {
    kernel: Range<RuntimeAddress>,
    by_id: FxHashMap<u64, Space>,
}

impl Spaces {
    #[inline]
    pub fn snapshot(&self, space: u64, moment: Moment) -> Snapshot<'_> {
        let shared = if space == SHARED { None } else { self.by_id.get(&SHARED) };
        Snapshot { kernel: &self.kernel, spaces: [self.by_id.get(&space), shared], moment }
    }
}

/// One address space, with the shared one, at one moment.
pub struct Snapshot<'a> {
    kernel: &'a Range<RuntimeAddress>,
    spaces: [Option<&'a Space>; 2],
    moment: Moment,
}

impl Snapshot<'_> {
    pub fn program(&self) -> Option<ImageId> {
        self.spaces.iter().flatten().find_map(|space| space.program(self.moment))
    }

    #[inline(always)]
    pub fn location(&self, address: RuntimeAddress, mode: Mode) -> Option<Location> {
        let Self { kernel, spaces, moment } = *self;
        let may_hold = |load: &Announcement| match (load.is_program(), load.size) {
            (true, 0) => mode != Mode::Kernel,
            (true, _) => mode != Mode::Kernel || !kernel.contains(&address),
            (false, 0) => !(load.start < kernel.start && kernel.start <= address),
            (false, _) => true,
        };
        let holders = spaces.iter().flatten().filter_map(|it| it.find(address, moment, may_hold));
        let (image, load) = holders.max_by_key(|(_, load)| load.start)?;
        Some(load.location(*image, address))
    }
}
