//! Divides a recording's frames among objects, finds each object's symbols, and names the frames.

mod assemble;
mod catalog;
pub(crate) mod claim;
pub(crate) mod debug_file;
mod findings;
mod fixes;
mod functions;
mod guest;
mod jit;
mod kernel;
pub(crate) mod module;
mod naming;
mod program;
mod program_unwinder;
pub(crate) mod reopen;
mod spaces;
mod target;
mod target_unwinder;

use std::collections::BTreeMap;

use kernray_model::{
    Frame, FrameId, ImageId, ImageKind, MachineId, Mode, Names, Recording, Role, RuntimeAddress,
};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use self::catalog::Catalog;
use self::claim::Claim;
pub use self::program_unwinder::ProgramUnwinder;
pub use self::target_unwinder::TargetUnwinder;
use crate::fit::evidence::{Evidence, Sampled};
use crate::search::Search;
use crate::search::places::Places;

/// How functions are shown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// Count `f.cold`, `f.isra.0` and the like as `f`.
    pub merge_clones: bool,
    pub keep_mangled: bool,
    /// Show inlined functions, and source lines with them.
    pub inlines: bool,
    /// Find source lines even without inlined functions.
    pub lines: bool,
    /// Find a module's own file even where a list has its names.
    pub code: bool,
}

impl Style {
    fn needs_dwarf(self) -> bool {
        self.inlines || self.lines
    }
}

/// What every step needs.
struct Context<'a> {
    recording: &'a Recording,
    catalog: Catalog<'a>,
    places: Places<'a>,
    style: Style,
    /// How many samples interrupted each frame.
    samples: Vec<u64>,
    /// Frames that no sample interrupted, and that show where code lay all the same.
    witnesses: FxHashSet<FrameId>,
}

/// Frames whose symbols are found together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Job {
    /// The kernel and its modules, and all that the recording does not place.
    Kernel(MachineId),
    Image(MachineId, ImageId),
}

/// Names every frame of a recording. Only the symbols of objects with frames are read.
pub fn resolve(recording: &Recording, search: &Search, style: Style) -> Names {
    let context = Context::new(recording, search, style);
    // A program's symbols are dropped as soon as its frames are named.
    let named = context.jobs().into_par_iter().flat_map(|(job, frames)| {
        context
            .claims(job, frames)
            .into_par_iter()
            .map(|claim| naming::name(debug_file::attach(&context, claim), recording, style))
    });
    let mut names = assemble::assemble(recording, named.collect());
    names.notes.extend(findings::notes(&context, &names));
    names
}

impl<'a> Context<'a> {
    fn new(recording: &'a Recording, search: &'a Search, style: Style) -> Self {
        Self {
            recording,
            catalog: Catalog::of(recording),
            places: Places::new(search, recording),
            style,
            samples: recording.samples_by_frame(),
            witnesses: recording.witnesses(),
        }
    }

    fn jobs(&self) -> BTreeMap<Job, Vec<FrameId>> {
        let recording = self.recording;
        let mut jobs = BTreeMap::<Job, Vec<FrameId>>::new();
        let whose = |frame: &Frame| (frame.machine, frame.location.image());
        let mut ids = (0..).map(FrameId);
        for run in recording.frames.chunk_by(|a, b| whose(a) == whose(b)) {
            let frame = run[0];
            let image = frame.location.image().filter(|&image| {
                !matches!(recording.images[image].kind, ImageKind::Module | ImageKind::Space)
            });
            let job =
                image.map_or(Job::Kernel(frame.machine), |image| Job::Image(frame.machine, image));
            jobs.entry(job).or_default().extend(ids.by_ref().take(run.len()));
        }
        jobs
    }

    fn claims(&self, job: Job, frames: Vec<FrameId>) -> Vec<Claim> {
        match job {
            Job::Kernel(machine) => kernel::claims(self, machine, frames),
            Job::Image(machine, image) => {
                let image = &self.recording.images[image];
                vec![match image.kind {
                    ImageKind::Generated { .. } | ImageKind::Anonymous { .. } => {
                        jit::claim(self, machine, image, frames)
                    }
                    ImageKind::Announced { kind, .. } => target::claim(self, image, kind, frames),
                    _ => program::claim(self, machine, image, frames),
                }]
            }
        }
    }

    fn role(&self, machine: MachineId) -> Role {
        self.recording.machines[machine].role
    }

    /// For a frame that is not in a program's file.
    fn address(&self, frame: FrameId) -> RuntimeAddress {
        RuntimeAddress(self.recording.frames[frame].location.number())
    }

    /// A target that does not tell its modes is taken to sample its kernel.
    fn may_be_kernel(&self, frame: FrameId) -> bool {
        let Frame { machine, mode, .. } = self.recording.frames[frame];
        mode == Mode::Kernel || mode == Mode::Unknown && self.role(machine) == Role::Target
    }

    fn evidence(&self, frames: &[FrameId]) -> Evidence {
        Evidence::new(frames.iter().map(|&frame| {
            let samples = self.samples[frame.index()].max(self.witnesses.contains(&frame).into());
            let is_kernel = self.may_be_kernel(frame);
            Sampled {
                address: self.address(frame),
                samples,
                in_kernel: if is_kernel { samples } else { 0 },
            }
        }))
    }
}
