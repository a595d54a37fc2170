//! Unwinds the stacks that a recording copied, through the files that are bound to its images.

use std::sync::OnceLock;

use kernray_model::unwind::{Caller, Memory, Registers, StackEnd, Unwind};
use kernray_model::{ImageId, ImageKind, Location, ObjectKind, Recording, Role, RuntimeAddress};

use super::{Binder, Binding, Bindings, BoundFile, Layout, Unit};
use crate::CodeImage;
use crate::elf::arm::{Content, ContentMap};
use crate::once::racing;
use crate::unwind::{Code, prove, walk};

/// Takes an address of a target's kernel as [`Location::Loaded`] in the kernel's image, which tells
/// the boot.
pub struct Unwinder<'a> {
    binder: Binder<'a>,
    /// For each image, the files that its addresses may lie in. An address space may have several.
    files: Vec<OnceLock<Vec<Unwindable>>>,
}

struct Unwindable {
    bound: BoundFile,
    image: CodeImage,
    content: OnceLock<ContentMap>,
}

impl<'a> Unwinder<'a> {
    /// `recording` is an earlier reading. It needs samples only if they must place a kernel.
    pub fn new(bindings: &'a Bindings, recording: &'a Recording) -> Self {
        // `.debug_frame` goes with the rest of the DWARF.
        let binder = Binder::new(bindings, recording, true);
        Self { binder, files: recording.images.iter().map(|_| OnceLock::new()).collect() }
    }

    fn open(&self, id: ImageId) -> Vec<Unwindable> {
        let Recording { images, frames, .. } = self.binder.recording;
        let image = &images[id];
        let unit = match image.kind {
            _ if image.is_kernel() => Unit::Machine(image.machine),
            ImageKind::Space => Unit::Machine(image.machine),
            ImageKind::Program { .. } | ImageKind::Vdso | ImageKind::Announced { .. } => {
                Unit::Image(image.machine, id)
            }
            _ => return Vec::new(),
        };
        let is_there = |binding: &&Binding| match image.kind {
            ImageKind::Space => {
                binding.frames.iter().any(|&frame| frames[frame].location.image() == Some(id))
            }
            _ => !image.is_kernel() || binding.object.kind != ObjectKind::Program,
        };
        let unwindable = |bound: &BoundFile| Unwindable {
            bound: bound.clone(),
            image: bound.code(),
            content: OnceLock::new(),
        };
        self.binder.read(unit, |bindings| {
            bindings.iter().filter(is_there).filter_map(Binding::file).map(unwindable).collect()
        })
    }

    fn files(&self, location: Location) -> Option<&[Unwindable]> {
        let id = location.image()?;
        Some(racing(self.files.get(id.index())?, || self.open(id)).as_slice())
    }

    fn code(&self, location: Location) -> Code<'_> {
        let known = |Unwindable { bound, image, .. }: &'_ Unwindable| {
            let is_by_segments = matches!(bound.layout, Layout::Segments(_));
            bound.link(location).filter(|&address| is_by_segments || image.contains(address))
        };
        let is_mapped = |id: ImageId| {
            let image = &self.binder.recording.images[id];
            !image.is_kernel() && image.kind != ImageKind::Space
        };
        match self.files(location) {
            Some([]) if location.image().is_some_and(is_mapped) => Code::WithoutFile,
            files => (files.into_iter().flatten())
                .find_map(|file| Some(Code::Known(&file.image, known(file)?)))
                .unwrap_or(Code::Unmapped),
        }
    }

    fn is_thumb(&self, location: Location) -> Option<bool> {
        let Unwindable { bound, image, content } = self.files(location)?.first()?;
        let content = content.get_or_init(|| ContentMap::of(image.elves()));
        Some(content.at(bound.link(location)?) == Content::Thumb)
    }
}

impl Unwind for Unwinder<'_> {
    fn unwind(
        &self,
        registers: &Registers,
        memory: &mut dyn Memory,
        locate: &dyn Fn(RuntimeAddress) -> Location,
        callers: &mut Vec<Caller>,
    ) -> StackEnd {
        let mut registers = *registers;
        // perf's samples lack the register that tells.
        if registers.arch.has_thumb() && self.binder.role(0.into()) == Role::Host {
            let by_symbols = || self.is_thumb(locate(registers.pc)) == Some(true);
            registers.is_thumb = !registers.pc.0.is_multiple_of(4) || by_symbols();
        }
        walk(&registers, memory, &|address| self.code(locate(address)), callers)
    }

    fn prove(
        &self,
        registers: &Registers,
        chain: &[Caller],
        locate: &dyn Fn(RuntimeAddress) -> Location,
        callers: &mut Vec<Caller>,
    ) -> Option<StackEnd> {
        prove(registers, chain, &|address| self.code(locate(address)), callers)
    }
}
