//! Finds the program of each of a target's address spaces that announced none: the one file that
//! explains its addresses best.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use kernray_model::{
    FrameId, Image, ImageKind, Interner, MachineId, ObjectKind, Reason, RuntimeAddress, Trial,
};
use rustc_hash::FxHashSet;

use super::{Binder, Binding, BoundFile, target};
use crate::fit::{Choice, Fit, Observed, Sampled, Samples, agree};
use crate::search::{Candidate, GivenFile, Key};

/// One that may have run anywhere.
struct Program {
    image: Image,
    files: Vec<Arc<Candidate>>,
    /// Its samples are those of no space yet.
    observed: Observed<'static>,
}

/// Adds a binding for each program, and returns the frames that lie in none.
pub fn bind(
    binder: &Binder,
    machine: MachineId,
    kernel: Option<&Fit>,
    frames: Vec<FrameId>,
    bindings: &mut Vec<Binding>,
) -> Vec<FrameId> {
    let mut spaces = BTreeMap::<_, Vec<_>>::new();
    for frame in frames {
        spaces.entry(binder.recording.frames[frame].location.image()).or_default().push(frame);
    }
    let programs = if spaces.is_empty() { Vec::new() } else { programs(binder, machine, kernel) };
    let (first, mut distinct) = (bindings.len(), Interner::default());
    let mut unplaced = Binding::unknown(machine, Vec::new(), Some(Reason::Ambiguous));
    let (mut rest, mut tried) = (Vec::new(), FxHashSet::default());
    for mut frames in spaces.into_values() {
        let samples = sampled(binder, &frames);
        let mut fits = Vec::new();
        for Program { image, files, observed } in &programs {
            let mut choice = Choice::default();
            choice.consider(&Observed { samples: &samples, ..*observed }, files);
            let is_news = |trial: &Trial| tried.insert(trial.path.clone());
            unplaced.object.trials.extend(choice.trials.into_iter().filter(is_news));
            fits.extend(choice.best.filter(|fit| fit.coverage.hits > 0).map(|fit| (fit, image)));
        }
        fits.sort_by_key(|(fit, _)| Reverse(fit.coverage.hits));
        // A space may hold libraries too, so each file in turn takes what is left.
        for (fit, image) in &fits {
            let is_own = |frame: &mut FrameId| fit.contains(binder.address(*frame));
            let own: Vec<_> = frames.extract_if(.., is_own).collect();
            let is_rival = |(other, _): &(Fit, _)| {
                other.coverage.hits == fit.coverage.hits && !agree(&samples, fit, other)
            };
            if own.is_empty() || fits.iter().any(is_rival) {
                unplaced.frames.extend(own);
                continue;
            }
            let index = first + distinct.intern((Arc::as_ptr(&fit.file), fit.shift()));
            if index == bindings.len() {
                let binding =
                    Binding::new(machine, ObjectKind::Program, image.file_name(), Vec::new());
                bindings.push(binding.of(&image.path, image.build_id));
                bindings[index].set_fit(fit, BoundFile::of(fit));
            }
            bindings[index].frames.extend(own);
        }
        rest.extend(frames);
    }
    bindings.push(unplaced);
    rest
}

/// Callers tell programs apart as well as samples do.
fn sampled(binder: &Binder, frames: &[FrameId]) -> Samples {
    Samples::new(frames.iter().map(|&frame| {
        let back = binder.recording.frames[frame].is_return.into();
        let address = RuntimeAddress(binder.address(frame).0.wrapping_sub(back));
        Sampled { address, samples: 1, in_kernel: 0, is_hook: false }
    }))
}

/// Those that the recording tells of, and then the other files that were given.
fn programs(binder: &Binder, machine: MachineId, kernel: Option<&Fit>) -> Vec<Program> {
    let program = |image: Image, files| Program {
        observed: target::observed(binder, &image, Samples::NONE),
        image,
        files,
    };
    let floating = binder.index.floating(machine, Key::Standalone).iter();
    let mut programs: Vec<_> =
        floating.map(|&it| program(it.clone(), target::candidates(binder, it).0)).collect();
    let files = programs.iter().flat_map(|program| &program.files);
    let taken: FxHashSet<_> =
        files.chain(kernel.map(|it| &it.candidate)).map(Arc::as_ptr).collect();
    for GivenFile { candidate, .. } in binder.finder.inventory.standalone(binder.role(machine)) {
        if !taken.contains(&Arc::as_ptr(candidate)) {
            let path = &candidate.given.path;
            let image = Image {
                machine,
                kind: ImageKind::Floating { shift: None },
                path: path.to_string_lossy().into(),
                // A later build of an announced image must not pass for some other program.
                build_id: binder.index.namesake(path).and_then(|image| image.build_id),
                range: Default::default(),
            };
            programs.push(program(image, vec![candidate.clone()]));
        }
    }
    programs
}
