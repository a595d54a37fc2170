//! A target announces its images by name and identity. Their files are looked for among those
//! given, in the cache, and where they lay when they were announced.

use std::ptr;
use std::sync::Arc;

use kernray_model::{BuildId, FrameId, Image, ImageKind, ObjectKind, Outcome, module_name};

use super::module::{Module, layout};
use super::{Binder, Binding, BoundFile, Layout};
use crate::fit::{Choice, Evidence, Identity, Observed, Samples};
use crate::rejection::Rejection;
use crate::search::{Candidate, Key, Origin, Placement};

/// The files that exist, and the others.
type Candidates = (Vec<Arc<Candidate>>, Vec<Arc<Candidate>>);

/// Where the recording says that an image lay.
pub fn placement(image: &Image) -> Option<Placement> {
    match image.kind {
        ImageKind::Announced { shift, .. } | ImageKind::Floating { shift } => {
            let start = Some(image.range.start).filter(|start| start.0 != 0);
            shift.map(Placement::Shifted).or(start.map(Placement::At))
        }
        _ => None,
    }
}

/// What a file must match. The hash of a stripped file would shut out the one with its symbols.
pub fn identity(binder: &Binder, image: &Image) -> Option<BuildId> {
    let is_stripped = |candidate: &Candidate| {
        candidate.origin == Origin::Filed
            && candidate.file().is_ok_and(|file| file.table().is_empty())
    };
    image
        .build_id
        .filter(|id| !id.is_hash() || !binder.finder.announced(image).iter().any(is_stripped))
}

/// Tries the files that may be an announced image.
pub fn consider(observed: &Observed, (found, missing): Candidates, choice: &mut Choice) {
    choice.consider(observed, &found);
    if choice.best.is_none() {
        choice.trials.extend(missing.iter().map(|file| file.trial(Outcome::Missing)));
    }
}

pub fn candidates(binder: &Binder, image: &Image) -> Candidates {
    let keys = Key::of_announced(&image.path).chain(image.build_id.map(Key::Build));
    let given = binder.finder.inventory.find(binder.role(image.machine), keys);
    let mut all: Vec<_> = given.into_iter().map(|given| given.candidate.clone()).collect();
    let is_forced = binder.finder.search.force && !binder.finder.search.given.is_empty();
    if !(is_forced && (image.is_kernel() || !all.is_empty())) {
        let is_right = |candidate: &Candidate| {
            image.build_id.is_some()
                && candidate.exists()
                && Identity { build_id: image.build_id, ..Identity::default() }
                    .check(candidate)
                    .is_ok_and(|verdict| verdict.is_verified())
                && candidate.file().is_ok_and(|file| !file.table().is_empty())
        };
        // A kernel takes long to read, so the search ends with the first that is right.
        let mut is_found = all.iter().any(|given| is_right(given));
        let mut others = binder.finder.announced(image).into_iter();
        while !is_found && let Some(candidate) = others.next() {
            is_found = is_right(&candidate);
            all.push(candidate.into());
        }
    }
    all.into_iter().partition(|candidate| candidate.exists())
}

pub fn observed<'a>(binder: &Binder, image: &Image, samples: &'a Samples) -> Observed<'a> {
    let arch = binder.recording.machines[image.machine].arch;
    let identity = Identity { arch, build_id: identity(binder, image), ..Identity::default() };
    Observed { recorded: placement(image), ..Observed::new(identity, samples) }
}

/// For a module or a program whose place is known. Its frames are offsets from its start.
pub fn bind(binder: &Binder, image: &Image, kind: ObjectKind, frames: &[FrameId]) -> Binding {
    let (start, samples) = (image.range.start, binder.sampled(frames));
    let recorded = placement(image).or(Some(Placement::At(start)));
    let file = &as_file(binder, image);
    let observed = Observed { recorded, ..observed(binder, file, &samples) };
    let name = match kind {
        ObjectKind::Module => format!("[{}]", module_name(&image.path)),
        _ => image.file_name().into(),
    };
    let mut binding =
        Binding::new(image.machine, kind, &name, Vec::new()).of(&file.path, file.build_id);

    let (found, missing) = candidates(binder, file);
    let (relocatable, linked): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|file| file.file().is_ok_and(|file| file.is_module()));
    for candidate in relocatable {
        let fit = |_: &mut _| place_sections(&candidate, image, &observed);
        if let Some(bound) = candidate.try_fit(&mut binding.object.trials, fit) {
            binding.set_file(bound);
            return binding;
        }
    }
    let mut choice = Choice::default();
    consider(&observed, (linked, missing), &mut choice);
    binding.object.trials.extend(choice.trials);
    if let Some(fit) = choice.best {
        binding.set_fit(&fit, BoundFile { base: start, ..BoundFile::of(&fit) });
    }
    binding
}

/// A target may know only an image's name. The recorder has then told which file that is.
fn as_file(binder: &Binder, image: &Image) -> Image {
    let keys = match image.build_id {
        Some(id) => vec![Key::Build(id)],
        None => Key::of_announced(&image.path).collect(),
    };
    let mut files = keys.into_iter().flat_map(|it| binder.index.floating(image.machine, it));
    // With several builds of one name, nothing says which this is.
    match files.next().filter(|&&first| files.all(|&other| ptr::eq(other, first))) {
        Some(file) => Image { path: file.path.clone(), build_id: file.build_id, ..image.clone() },
        None => image.clone(),
    }
}

/// An object file is taken to be laid out as Linux does it.
fn place_sections(
    candidate: &Candidate,
    image: &Image,
    observed: &Observed,
) -> Result<(BoundFile, Outcome), Rejection> {
    let (file, verdict) = (candidate.file()?, observed.identity.check(candidate)?);
    let layout = Layout::Sections(layout::place(file, &Module::of(image), None, None, &[])?);
    let verdict =
        verdict.with([Evidence::hints("its code sections were placed one after another")])?;
    let bound = BoundFile { base: image.range.start, ..BoundFile::new(file, layout) };
    Ok((bound, verdict.outcome(file, None, &[])))
}
