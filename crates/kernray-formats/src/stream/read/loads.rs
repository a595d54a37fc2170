//! What one boot loaded: its kernel, and the images in its address spaces.

use std::collections::BTreeMap;

use kernray_model::{
    BuildId, FileOffset, Image, ImageId, ImageKind, Interner, Location, MachineId, Mode,
    ObjectKind, Shift,
};
use rustc_hash::FxHashMap;

use super::register::Register;
use super::space::{Announcement, Space, View};
use crate::stream::build_id_of;
use crate::stream::clock::Moment;
use crate::stream::wire::{self, Load};

#[derive(Default)]
pub struct Loads {
    /// From the header.
    pub build_id: Option<BuildId>,
    kernel: Option<Announcement>,
    kernel_since: Option<Moment>,
    /// Programs that ran in spaces unknown.
    floating: Interner<Announcement>,
    /// Space 0 is part of every other.
    spaces: BTreeMap<u64, Space>,
}

impl Loads {
    pub fn load(&mut self, load: &Load, moment: Moment) {
        let Load { kind, space, start, size, shift, .. } = *load;
        let (id, name) = (build_id_of(load.identity), load.name.into());
        let what = Announcement { kind, id, name, start, size, shift };
        let since = load.time.map(|_| moment);
        if kind == wire::ImageKind::Kernel {
            // What was loaded at some time, like firmware that was found, gives way to what always was.
            if since.is_none()
                && !self.is_the_kernel(&what, false)
                && !self.space(0).has(&what)
                && let Some(since) = self.kernel_since.take()
                && let Some(other) = self.kernel.take()
            {
                self.space(0).load(other, Some(since), since);
            }
            if self.is_the_kernel(&what, since.is_some()) {
                self.kernel_since = since.filter(|_| self.kernel.is_none());
                return self.learn_of_kernel(what);
            }
        }
        if what.is_program() && space == 0 {
            self.floating.intern(what);
        } else if !self.space(space).has(&what) {
            self.space(space).load(what, since, moment);
        }
    }

    pub fn space(&mut self, space: u64) -> &mut Space {
        self.spaces.entry(space).or_default()
    }

    /// Firmware, or a kernel that has moved itself, may be announced as a kernel too.
    fn is_the_kernel(&self, what: &Announcement, is_timed: bool) -> bool {
        let differ = |a: Option<BuildId>, b: Option<BuildId>| {
            a.zip(b).is_some_and(|(a, b)| a.is_hash() == b.is_hash() && a != b)
        };
        let Some(known) = &self.kernel else { return !differ(what.id, self.build_id) };
        let is_same_file = match known.id.zip(what.id) {
            Some((known, id)) if known.is_hash() == id.is_hash() => known == id,
            _ => known.name == what.name || !what.has_place() || !known.has_place(),
        };
        let has_moved = known.shift.zip(what.shift).is_some_and(|(before, now)| before != now);
        is_same_file && !(has_moved && is_timed)
    }

    /// The target may know where its kernel lies, and the host which file it is.
    fn learn_of_kernel(&mut self, what: Announcement) {
        let known = self.kernel.get_or_insert_default();
        if what.shift.is_some() || what.has_place() && known.shift.is_none() {
            (known.start, known.size, known.shift) = (what.start, what.size, what.shift);
        }
        if known.name.is_empty() || what.id.is_some() && !known.name.starts_with('/') {
            known.name = what.name;
        }
        // A file that was saved by its hash can be found by nothing else.
        known.id = what.id.filter(BuildId::is_hash).or(known.id).or(what.id);
    }

    /// It is yet to be given its machine.
    pub fn kernel(&self) -> Image {
        let (kernel, machine) = (self.kernel.clone().unwrap_or_default(), MachineId::default());
        Image { build_id: kernel.id.or(self.build_id), ..kernel.image(machine, ObjectKind::Kernel) }
    }

    /// Gives each stay its image.
    pub fn register(&mut self, machine: MachineId, register: &mut Register) {
        for stay in self.spaces.values_mut().flat_map(|space| &mut space.stays) {
            let is_module = stay.what.kind == wire::ImageKind::Module;
            let kind = if is_module { ObjectKind::Module } else { ObjectKind::Program };
            stay.image = register.mapped(stay.what.image(machine, kind));
        }
        for what in self.floating.iter() {
            let kind = ImageKind::Floating { shift: what.shift.map(Shift) };
            register.image(Image { kind, ..what.image(machine, ObjectKind::Program) });
        }
    }
}

/// What one address space of a boot held at one moment.
pub struct Scene<'a> {
    kernel: Option<&'a Announcement>,
    views: Vec<View<'a>>,
    view_of_space: FxHashMap<u64, usize>,
    /// The views of the space itself and of space 0, if anything was ever loaded in them.
    shown: [Option<usize>; 2],
}

impl<'a> Scene<'a> {
    pub fn of(Loads { kernel, spaces, .. }: &'a Loads) -> Self {
        Self {
            kernel: kernel.as_ref(),
            views: spaces.values().map(View::of).collect(),
            view_of_space: spaces.keys().copied().zip(0..).collect(),
            shown: [None; 2],
        }
    }

    pub fn move_to(&mut self, space: u64, moment: Moment) {
        let spaces = [Some(space), (space != 0).then_some(0)];
        self.shown = spaces.map(|space| self.view_of_space.get(&space?).copied());
        self.shown.iter().flatten().for_each(|&view| self.views[view].move_to(moment));
    }

    fn views(&self) -> impl Iterator<Item = &View<'a>> {
        self.shown.iter().flatten().map(|&view| &self.views[view])
    }

    pub fn program(&self) -> Option<ImageId> {
        Some(self.views().find_map(View::program)?.image)
    }

    pub fn location(&self, address: u64, mode: Mode) -> Option<Location> {
        let is_kernels = || self.kernel.is_some_and(|it| it.range().contains(&address));
        let may_hold = |what: &Announcement| match (what.is_program(), what.size) {
            (true, 0) => mode != Mode::Kernel,
            (true, _) => mode != Mode::Kernel || !is_kernels(),
            (false, 0) => {
                !self.kernel.is_some_and(|it| what.start < it.start && it.start <= address)
            }
            (false, _) => true,
        };
        let holders = self.views().filter_map(|view| view.find(address, may_hold));
        let stay = holders.max_by_key(|stay| stay.what.start)?;
        Some(Location::File(stay.image, FileOffset(address - stay.what.start)))
    }
}
