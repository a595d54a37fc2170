//! Which image lay where, and when, in one boot.

use std::ops::Range;

use kernray_model::{
    BuildId, FileOffset, Image, ImageId, ImageKind, MachineId, Mapping, Mode, ObjectKind, Place,
    RuntimeAddress, Shift,
};
use rustc_hash::FxHashMap;

use crate::stream::build_id_of;
use crate::stream::clock::Moment;
use crate::stream::wire::{self, Load};

/// How far an image of unknown size is taken to reach.
const USUAL_REACH: u64 = 16 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Announcement {
    kind: wire::ImageKind,
    id: Option<BuildId>,
    name: String,
    start: u64,
    size: u64,
    shift: Option<u64>,
}

/// An image's stay in one address space.
pub struct Stay {
    what: Announcement,
    during: Range<Moment>,
    pub image: ImageId,
}

#[derive(Default)]
pub struct Loads {
    /// From the header.
    pub build_id: Option<BuildId>,
    kernel: Option<Announcement>,
    kernel_since: Option<Moment>,
    /// Programs that ran in spaces unknown.
    floating: Vec<Announcement>,
    /// Space 0 is part of every other.
    spaces: FxHashMap<u64, Vec<Stay>>,
}

impl Announcement {
    fn range(&self) -> Range<u64> {
        self.start..self.start.saturating_add(self.size)
    }

    fn has_place(&self) -> bool {
        self.start != 0 || self.size != 0 || self.shift.is_some()
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.start == other.start
            || self.range().contains(&other.start)
            || other.range().contains(&self.start)
    }

    fn image(&self, machine: MachineId, kind: ObjectKind) -> Image {
        let Range { start, end } = self.range();
        Image {
            machine,
            kind: ImageKind::Announced { kind, shift: self.shift.map(Shift) },
            path: self.name.clone(),
            build_id: self.id,
            range: RuntimeAddress(start)..RuntimeAddress(end),
        }
    }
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
                && !self.is_present(0, &what)
                && let Some(since) = self.kernel_since.take()
                && let Some(other) = self.kernel.take()
            {
                self.add_stay(0, other, Some(since), since);
            }
            if self.is_the_kernel(&what, since.is_some()) {
                self.kernel_since = since.filter(|_| self.kernel.is_none());
                return self.learn_of_kernel(what);
            }
        }
        if kind == wire::ImageKind::Program && space == 0 {
            if !self.floating.contains(&what) {
                self.floating.push(what);
            }
            return;
        }
        if !self.is_present(space, &what) {
            self.add_stay(space, what, since, moment);
        }
    }

    fn is_present(&self, space: u64, what: &Announcement) -> bool {
        let mut stays = self.spaces.get(&space).into_iter().flatten();
        stays.any(|stay| stay.during.end == Moment::NEVER && stay.what == *what)
    }

    fn add_stay(&mut self, space: u64, what: Announcement, since: Option<Moment>, moment: Moment) {
        let stays = self.spaces.entry(space).or_default();
        // With no time, it may have come as soon as its place was free.
        let mut start = since.unwrap_or(Moment::FIRST);
        for stay in stays.iter_mut().filter(|stay| stay.what.overlaps(&what)) {
            stay.during.end = stay.during.end.min(moment);
            start = start.max(stay.during.end);
        }
        stays.push(Stay { what, during: start..Moment::NEVER, image: ImageId::default() });
    }

    pub fn unload(&mut self, space: u64, start: u64, moment: Moment) {
        let stays = self.spaces.get_mut(&space).into_iter().flatten();
        for stay in stays.filter(|stay| stay.what.start == start && stay.during.start <= moment) {
            stay.during.end = stay.during.end.min(moment);
        }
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

    pub fn kernel(&self, machine: MachineId) -> Image {
        let kernel = self.kernel.clone().unwrap_or_default();
        Image { build_id: kernel.id.or(self.build_id), ..kernel.image(machine, ObjectKind::Kernel) }
    }

    /// Gives each stay its image. One that is loaded again, anywhere, is the same image.
    pub fn register(
        &mut self,
        machine: MachineId,
        images: &mut Vec<Image>,
        mappings: &mut Vec<Mapping>,
    ) {
        let mut known = FxHashMap::<_, ImageId>::default();
        let key = |image: &Image| {
            let (kind, shift) = match image.kind {
                ImageKind::Announced { kind, shift } => (Some(kind), shift),
                ImageKind::Floating { shift } => (None, shift),
                _ => return None,
            };
            let linked_at = shift.map(|shift| shift.undo(image.range.start));
            let size = image.range.end.0 - image.range.start.0;
            Some((image.machine, kind, image.path.clone(), image.build_id, linked_at, size))
        };
        known.extend(images.iter().map(key).zip((0..).map(ImageId)));
        let mut intern = |image: Image| {
            *known.entry(key(&image)).or_insert_with(|| {
                images.push(image);
                (images.len() - 1).into()
            })
        };
        let mut spaces: Vec<_> = self.spaces.iter_mut().collect();
        spaces.sort_by_key(|(space, _)| **space);
        for stay in spaces.into_iter().flat_map(|(_, stays)| stays) {
            let is_module = stay.what.kind == wire::ImageKind::Module;
            let kind = if is_module { ObjectKind::Module } else { ObjectKind::Program };
            let image = stay.what.image(machine, kind);
            let range = image.range.clone();
            stay.image = intern(image);
            mappings.push(Mapping {
                image: stay.image,
                pid: None,
                range,
                offset: Some(FileOffset(0)),
            });
        }
        for what in &self.floating {
            let kind = ImageKind::Floating { shift: what.shift.map(Shift) };
            intern(Image { kind, ..what.image(machine, ObjectKind::Program) });
        }
    }

    /// What was loaded in a space at a moment.
    pub fn present(&self, space: u64, moment: Moment) -> impl Iterator<Item = &Stay> {
        let spaces = [Some(space), (space != 0).then_some(0)].into_iter();
        let stays = spaces.filter_map(|space| self.spaces.get(&space?)).flatten();
        stays.filter(move |stay| stay.during.contains(&moment))
    }

    pub fn place(&self, present: &[&Stay], address: u64, mode: Mode) -> Option<Place> {
        let kernel = self.kernel.as_ref();
        let holds = |Announcement { kind, start, size, .. }: &Announcement| {
            let is_program = *kind == wire::ImageKind::Program;
            let is_kernels = mode == Mode::Kernel
                && kernel.is_some_and(|kernel| kernel.range().contains(&address));
            let Some(distance) = address.checked_sub(*start) else { return false };
            match size {
                0 if is_program => mode != Mode::Kernel && distance < USUAL_REACH,
                0 => {
                    let is_between =
                        |kernel: &Announcement| (start + 1..=address).contains(&kernel.start);
                    distance < USUAL_REACH && (distance == 0 || !kernel.is_some_and(is_between))
                }
                _ => distance < *size && !(is_program && is_kernels),
            }
        };
        let stay =
            present.iter().filter(|stay| holds(&stay.what)).max_by_key(|stay| stay.what.start)?;
        Some(Place::File(stay.image, FileOffset(address - stay.what.start)))
    }
}

impl Stay {
    pub fn is_program(&self) -> bool {
        self.what.kind == wire::ImageKind::Program
    }
}
