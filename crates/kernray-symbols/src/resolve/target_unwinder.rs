//! Unwinds the stacks that a target copied.

use kernray_model::unwind::{Caller, Memory, Registers, StackEnd, Unwind};
use kernray_model::{ImageId, ImageKind, Location, ObjectKind, Recording, RuntimeAddress};
use rustc_hash::{FxHashMap, FxHashSet};

use super::claim::{Claim, Placed, Symbols};
use super::{Context, Job, Style, debug_file};
use crate::CodeImage;
use crate::search::Search;
use crate::unwind::{Code, walk};

/// Takes a place in the kernel as [`Location::Loaded`] in the kernel's image, which tells the boot.
pub struct TargetUnwinder {
    files: Vec<(Box<Placed>, CodeImage)>,
    /// The files that the places of each image may lie in. An address space may have several.
    holders: FxHashMap<ImageId, Vec<usize>>,
}

impl TargetUnwinder {
    /// Finds and places the files as naming does, by the samples of a first reading.
    pub fn new(recording: &Recording, search: &Search) -> Self {
        // `.debug_frame` goes with the rest of the DWARF.
        let context = Context::new(recording, search, Style { lines: true, ..Style::default() });
        let mut jobs = context.jobs();
        for (id, image) in recording.images.iter().enumerate() {
            // A module may show only among the callers.
            if matches!(image.kind, ImageKind::Announced { .. }) && !image.is_kernel() {
                jobs.entry(Job::Image(image.machine, id.into())).or_default();
            }
        }
        let mut unwinder = Self { files: Vec::new(), holders: FxHashMap::default() };
        for (job, frames) in jobs {
            for claim in context.claims(job, frames) {
                let Claim { object, frames, symbols, .. } = debug_file::attach(&context, claim);
                let Symbols::Placed(placed) = symbols else { continue };
                let mut images: FxHashSet<_> =
                    frames.iter().filter_map(|&id| recording.frames[id].location.image()).collect();
                match job {
                    Job::Image(_, image) => images.extend([image]),
                    Job::Kernel(_) if object.kind == ObjectKind::Program => {}
                    Job::Kernel(machine) => images.extend(context.catalog.kernel_id(machine)),
                }
                for image in images {
                    unwinder.holders.entry(image).or_default().push(unwinder.files.len());
                }
                let code = placed.code();
                unwinder.files.push((placed, code));
            }
        }
        unwinder
    }

    fn code(&self, location: Location) -> Code<'_> {
        let holders = location.image().and_then(|image| self.holders.get(&image));
        let Some(holders) = holders else {
            return if matches!(location, Location::File(..)) {
                Code::WithoutFile
            } else {
                Code::Unmapped
            };
        };
        let known = holders.iter().find_map(|&index| {
            let (placed, image) = &self.files[index];
            let address = placed.link(location).filter(|&address| image.contains(address))?;
            Some(Code::Known(image, address))
        });
        known.unwrap_or(Code::Unmapped)
    }
}

impl Unwind for TargetUnwinder {
    fn unwind(
        &self,
        registers: &Registers,
        memory: &mut dyn Memory,
        location: &dyn Fn(RuntimeAddress) -> Location,
        callers: &mut Vec<Caller>,
    ) -> StackEnd {
        walk(registers, memory, &|address| self.code(location(address)), callers)
    }
}
