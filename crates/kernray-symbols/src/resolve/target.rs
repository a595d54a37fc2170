//! A target announces its images by name and identity. Their files are looked for among those
//! given, in the cache, and where they lay when they were announced.

use std::ptr;
use std::sync::Arc;

use kernray_model::{
    BuildId, FrameId, Image, ImageKind, ObjectKind, Outcome, Role, RuntimeAddress, Shift,
    module_name,
};

use super::Context;
use super::claim::{Claim, Layout, Placed};
use super::module::{Module, layout};
use crate::fit::Identity;
use crate::fit::evidence::{Evidence, Sampled};
use crate::fit::image::Target;
use crate::fit::rivals::Contest;
use crate::rejection::Rejection;
use crate::search::Placement;
use crate::search::candidate::{Candidate, Origin};
use crate::search::clue::Clue;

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
pub fn identity(context: &Context, image: &Image) -> Option<BuildId> {
    let is_stripped = |candidate: &Candidate| {
        candidate.origin == Origin::Filed
            && candidate.file().is_ok_and(|file| file.table().is_empty())
    };
    image
        .build_id
        .filter(|id| !id.is_hash() || !context.places.announced(image).iter().any(is_stripped))
}

/// Tries the files that may be an announced image.
pub fn enter(context: &Context, image: &Image, target: &Target, contest: &mut Contest) {
    let (found, missing) = candidates(context, image);
    contest.enter(target, &found);
    if contest.winner.is_none() {
        contest.trials.extend(missing.iter().map(|file| file.trial(Outcome::Missing)));
    }
}

/// Those that exist, and the others.
pub fn candidates(context: &Context, image: &Image) -> (Vec<Arc<Candidate>>, Vec<Arc<Candidate>>) {
    let clues = Clue::of_announced(&image.path).chain(image.build_id.map(Clue::Build));
    let given = context.places.inventory.find(Role::Target, clues);
    let mut all: Vec<_> = given.into_iter().map(|entry| entry.candidate.clone()).collect();
    let is_insisted = context.places.search.trust && !context.places.search.given.is_empty();
    if !(is_insisted && (image.is_kernel() || !all.is_empty())) {
        let is_right = |candidate: &Candidate| {
            image.build_id.is_some()
                && Identity { build_id: image.build_id, ..Identity::default() }
                    .check(candidate)
                    .is_ok_and(|verdict| verdict.is_verified())
                && candidate.file().is_ok_and(|file| !file.table().is_empty())
        };
        // A kernel takes long to read, so the search ends with the first that is right.
        for candidate in context.places.announced(image) {
            if !all.iter().any(|known| known.exists() && is_right(known)) {
                all.push(candidate.into());
            }
        }
    }
    all.into_iter().partition(|candidate| candidate.exists())
}

pub fn target<'a>(context: &Context, image: &Image, evidence: &'a Evidence) -> Target<'a> {
    let arch = context.recording.machines[image.machine].arch;
    Target {
        identity: Identity { arch, build_id: identity(context, image), ..Identity::default() },
        anchor: None,
        length: None,
        anchor_is_certain: false,
        recorded: placement(image),
        evidence,
        may_infer: false,
    }
}

/// For a module or a program whose place is known. Its frames are distances from its start.
pub fn claim(context: &Context, image: &Image, kind: ObjectKind, frames: Vec<FrameId>) -> Claim {
    let start = image.range.start;
    let evidence = context.evidence(&frames).0.into_iter().map(|sampled| Sampled {
        address: RuntimeAddress(start.0.wrapping_add(sampled.address.0)),
        ..sampled
    });
    let evidence = Evidence::new(evidence);
    let recorded = placement(image).or(Some(Placement::At(start)));
    let file = &as_file(context, image);
    let target = Target { recorded, ..target(context, file, &evidence) };
    let name = match kind {
        ObjectKind::Module => format!("[{}]", module_name(&image.path)),
        _ => image.file_name().into(),
    };
    let mut claim = Claim::new(image.machine, kind, &name, frames).of(&file.path, file.build_id);

    let (found, missing) = candidates(context, file);
    let (relocatable, linked): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|file| file.file().is_ok_and(|file| file.is_module()));
    for candidate in relocatable {
        let fit = |_: &mut _| place_sections(&candidate, image, &target);
        if let Some(placed) = candidate.try_out(&mut claim.object.trials, fit) {
            claim.take(placed);
            return claim;
        }
    }
    let mut contest = Contest::default();
    contest.enter(&target, &linked);
    claim.object.trials.extend(contest.trials);
    match contest.winner {
        Some(fit) => {
            claim.take_fit_as(&fit, Layout::Shifted(Shift(fit.shift.0.wrapping_sub(start.0))))
        }
        None => claim.object.trials.extend(missing.iter().map(|file| file.trial(Outcome::Missing))),
    }
    claim
}

/// A target may know only an image's name. The recorder has then told which file that is.
fn as_file(context: &Context, image: &Image) -> Image {
    let clues = match image.build_id {
        Some(id) => vec![Clue::Build(id)],
        None => Clue::of_announced(&image.path).collect(),
    };
    let mut files = clues.into_iter().flat_map(|it| context.catalog.floating(image.machine, it));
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
    target: &Target,
) -> Result<(Placed, Outcome), Rejection> {
    let (file, start) = (candidate.file()?, image.range.start);
    let mut verdict = target.identity.check(candidate)?;
    let pieces = layout::place(file, &Module::of(image), None, None, &[])?;
    let distance = |address: RuntimeAddress| RuntimeAddress(address.0.wrapping_sub(start.0));
    let pieces = pieces.into_iter().map(|(range, shift)| {
        (distance(range.start)..distance(range.end), Shift(shift.0.wrapping_sub(start.0)))
    });
    verdict.grounds.push("its code sections were placed one after another".into());
    Ok((Placed::new(file, Layout::Pieces(pieces.collect())), verdict.outcome(file, None, &[])))
}
