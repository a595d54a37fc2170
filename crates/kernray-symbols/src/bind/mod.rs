//! What code lay where: for each image, which file it is, where that lay, and the evidence.
//!
//! Naming, unwinding, annotating and bundling all read one [`Bindings`]. Without a recording there
//! is only the user's word ([`unrecorded`]), and a running guest also shows its code ([`live`]).

mod binding;
mod code;
mod debug_file;
mod guest;
mod index;
mod inode;
mod jit;
mod kernel;
mod listed;
pub mod live;
mod module;
mod offers;
mod program;
mod shared;
mod spaces;
mod target;
pub mod unrecorded;
mod unwinder;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use kernray_files::raise_open_limit;
use kernray_model::{
    Frame, FrameId, ImageId, ImageKind, ListedFunction, Location, MachineId, Mode, Object,
    Recording, Role, RuntimeAddress, Trust,
};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

pub use self::binding::{Binding, BoundFile, Companion, Layout, Symbols};
pub use self::code::ObjectCode;
use self::index::ImageIndex;
pub use self::offers::{Offer, Offers};
pub use self::unwinder::Unwinder;
use crate::fit::{Sampled, Samples};
use crate::search::{FEW_FILES, Finder, Search};

/// A recording's bindings. Each is made when it is first read, so only the files of images with
/// frames are opened.
pub struct Bindings {
    pub(crate) finder: Finder,
    bound: Mutex<BTreeMap<Unit, Vec<Binding>>>,
    /// For annotating or bundling. Otherwise a program's file is closed as soon as it is named.
    pub outlive_naming: bool,
}

/// What is bound together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Unit {
    /// A kernel and its modules, and all that the recording does not place.
    Machine(MachineId),
    Image(MachineId, ImageId),
}

/// The bindings together with the recording whose frames they are read for.
pub struct Binder<'a> {
    bindings: &'a Bindings,
    pub recording: &'a Recording,
    pub finder: &'a Finder,
    index: ImageIndex<'a>,
    units: BTreeMap<Unit, Vec<FrameId>>,
    needs_dwarf: bool,
    /// How many samples interrupted each frame.
    pub samples: Vec<u64>,
    /// Frames that no sample interrupted, and that show where code lay all the same.
    witnesses: FxHashSet<FrameId>,
    hooks: FxHashSet<FrameId>,
}

impl Bindings {
    /// `recording` needs no samples yet.
    pub fn new(search: Search, recording: &Recording) -> Self {
        let finder = Finder::new(search, Some(recording));
        Self { finder, bound: Mutex::default(), outlive_naming: false }
    }

    /// Unwinding adds frames, so all but a verified image must be weighed again after it.
    pub fn reconsider(&mut self) {
        let is_verified = |it: &Binding| {
            it.notes.is_empty()
                && it.object.source().is_some_and(|(_, source)| source.trust == Trust::Verified)
        };
        self.bound()
            .retain(|unit, it| matches!(unit, Unit::Image(..)) && it.iter().all(is_verified));
    }

    /// Each object with the evidence for its files.
    pub(crate) fn objects(&self) -> Vec<Object> {
        self.bound().values().flatten().map(|binding| binding.object.clone()).collect()
    }

    fn bound(&self) -> MutexGuard<'_, BTreeMap<Unit, Vec<Binding>>> {
        self.bound.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Unit {
    fn of(Frame { machine, location, .. }: Frame, recording: &Recording) -> Self {
        let is_apart = |&image: &ImageId| {
            !matches!(recording.images[image].kind, ImageKind::Module | ImageKind::Space)
        };
        let image = location.image().filter(is_apart);
        image.map_or(Self::Machine(machine), |image| Self::Image(machine, image))
    }
}

impl<'a> Binder<'a> {
    pub fn new(bindings: &'a Bindings, recording: &'a Recording, needs_dwarf: bool) -> Self {
        let (mut units, mut ids) = (BTreeMap::<_, Vec<_>>::new(), (0..).map(FrameId));
        let whose = |frame: &Frame| (frame.machine, frame.location.image());
        for run in recording.frames.chunk_by(|a, b| whose(a) == whose(b)) {
            let frames = units.entry(Unit::of(run[0], recording)).or_default();
            frames.extend(ids.by_ref().take(run.len()));
        }
        Self {
            bindings,
            recording,
            finder: &bindings.finder,
            index: ImageIndex::of(recording),
            units,
            needs_dwarf,
            samples: recording.samples_by_frame(),
            witnesses: recording.witnesses(),
            hooks: recording.hooks(),
        }
    }

    /// Reads the binding of every frame, on all CPUs.
    pub fn read_all<T: Send>(&self, read: impl Fn(&Binding) -> T + Sync) -> Vec<T> {
        let is_kept = self.bindings.outlive_naming;
        if is_kept && self.units.len() > FEW_FILES {
            raise_open_limit();
        }
        let read_unit = |bindings: &mut Vec<Binding>| {
            let results: Vec<_> = bindings.par_iter().map(&read).collect();
            bindings.retain(|_| is_kept);
            bindings.iter_mut().for_each(Binding::shrink);
            results
        };
        self.units.par_iter().flat_map(|(&unit, _)| self.read(unit, read_unit)).collect()
    }

    /// No lock is held meanwhile, since binding and reading run on rayon's threads.
    fn read<T>(&self, unit: Unit, read: impl FnOnce(&mut Vec<Binding>) -> T) -> T {
        let frames = self.units.get(&unit).cloned().unwrap_or_default();
        let known = self.bindings.bound().remove(&unit);
        let mut bindings = match (unit, known) {
            (Unit::Machine(machine), None) => kernel::bind(self, machine, frames),
            (Unit::Machine(_), Some(known)) => known,
            (Unit::Image(machine, image), known) => {
                let known = known.and_then(|mut known| known.pop());
                let binding = known.unwrap_or_else(|| self.bind_image(machine, image, &frames));
                vec![Binding { frames, ..binding }]
            }
        };
        bindings.iter_mut().for_each(|binding| listed::fall_back(self.recording, binding));
        if self.needs_dwarf {
            bindings.par_iter_mut().for_each(|binding| debug_file::attach(self, binding));
        }
        let result = read(&mut bindings);
        if !bindings.is_empty() {
            self.bindings.bound().insert(unit, bindings);
        }
        result
    }

    fn bind_image(&self, machine: MachineId, image: ImageId, frames: &[FrameId]) -> Binding {
        let (image, seen) =
            (&self.recording.images[image], listed::from_memory(self.recording, image));
        if let Some(functions) = seen {
            return module::seen::bind(self, image, functions);
        }
        match image.kind {
            ImageKind::Generated { .. } | ImageKind::Anonymous { .. } => {
                jit::bind(self, machine, image)
            }
            ImageKind::Announced { kind, .. } => target::bind(self, image, kind, frames),
            _ => program::bind(self, machine, image, frames),
        }
    }

    pub fn role(&self, machine: MachineId) -> Role {
        self.recording.machines[machine].role
    }

    /// The kernel's functions, if the recorder read them from the guest's memory.
    pub fn seen_kernel(&self, machine: MachineId) -> Option<&'a [ListedFunction]> {
        listed::from_memory(self.recording, self.index.kernel_id(machine)?)
    }

    /// See [`Recording::is_target`].
    pub fn is_target(&self, machine: MachineId) -> bool {
        self.index.are_targets[machine.index()]
    }

    /// For a frame of an image that has one address for its whole life.
    fn address(&self, frame: FrameId) -> RuntimeAddress {
        match self.recording.frames[frame].location {
            Location::Absolute(address) | Location::Loaded(_, address) => address,
            Location::File(image, offset) => self.recording.images[image].range.start + offset,
        }
    }

    /// A target that does not tell its modes is taken to sample its kernel.
    fn may_be_kernel(&self, frame: FrameId) -> bool {
        let Frame { machine, mode, .. } = self.recording.frames[frame];
        mode == Mode::Kernel || mode == Mode::Unknown && self.is_target(machine)
    }

    fn sampled(&self, frames: &[FrameId]) -> Samples {
        Samples::new(frames.iter().map(|&frame| {
            let samples = self.samples[frame.index()].max(self.witnesses.contains(&frame).into());
            let in_kernel = if self.may_be_kernel(frame) { samples } else { 0 };
            let is_hook = self.hooks.contains(&frame);
            Sampled { address: self.address(frame), samples, in_kernel, is_hook }
        }))
    }
}
