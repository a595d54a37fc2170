//! A target announces its images by name and identity. Their files are looked for among those
//! given, in the cache, and where they lay when they were announced.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use kernray_model::{
    BuildId, Frame, FrameId, Image, ImageId, ImageKind, MachineId, ObjectKind, Outcome, Reason,
    Recording, Role, RuntimeAddress, Shift, Trial, module_name,
};
use rustc_hash::FxHashSet;

use super::claim::{Claim, Layout, Placed};
use super::kernel::unknown;
use super::module::Module;
use super::{Context, module_layout};
use crate::fit::Identity;
use crate::fit::evidence::{Evidence, Sampled};
use crate::fit::image::{Fit, Target};
use crate::fit::rivals::{Contest, agree};
use crate::rejection::Rejection;
use crate::search::Placement;
use crate::search::candidate::{Candidate, Origin};
use crate::search::inventory::{Class, Entry};
use crate::search::offer::goes_by;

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

/// The functions whose calls were counted, and where idle CPUs had stopped.
pub fn witnesses(recording: &Recording) -> FxHashSet<FrameId> {
    let is_idle = |frame: FrameId| {
        let Frame { machine, place, .. } = recording.frames[frame];
        let kind = place.image().map(|image| &recording.images[image].kind);
        recording.machines[machine].role == Role::Target
            && matches!(kind, Some(ImageKind::Generated { .. }))
    };
    let mut frames: FxHashSet<_> = recording.calls.iter().map(|calls| calls.function).collect();
    if recording.machines.iter().any(|machine| machine.role == Role::Target) {
        let idle = recording.stacks.iter().filter(|stack| is_idle(stack[0]));
        frames.extend(idle.filter_map(|stack| stack.get(1)));
    }
    frames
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
fn candidates(context: &Context, image: &Image) -> (Vec<Arc<Candidate>>, Vec<Arc<Candidate>>) {
    let is_its = |entry: &&Entry| {
        let ids = [entry.build_id, entry.candidate.build_id];
        image.build_id.is_some() && ids.contains(&image.build_id)
            || goes_by(&entry.candidate.given.path, &image.path)
    };
    let given = context.places.inventory.of(Role::Target).filter(is_its);
    let mut all: Vec<_> = given.map(|entry| entry.candidate.clone()).collect();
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

fn target<'a>(context: &Context, image: &Image, evidence: &'a Evidence) -> Target<'a> {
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
        match place_sections(&candidate, image, &target) {
            Ok((placed, outcome)) => {
                claim.object.trials.push(candidate.trial(outcome));
                claim.take(placed);
                return claim;
            }
            Err(why) => claim.object.trials.push(candidate.rejected(why)),
        }
    }
    let mut contest = Contest::default();
    contest.enter(&target, &linked);
    claim.object.trials.extend(contest.trials);
    match contest.winner {
        Some(fit) => {
            claim.take_fit(&fit);
            let shift = Shift(fit.shift.0.wrapping_sub(start.0));
            claim.take(Placed::new(&fit.file, Layout::Shifted(shift)));
        }
        None => claim.object.trials.extend(missing.iter().map(|file| file.trial(Outcome::Missing))),
    }
    claim
}

/// A target may know only an image's name. The recorder has then told which file that is.
fn as_file(context: &Context, image: &Image) -> Image {
    let is_its = |other: &&Image| {
        let by_name = || goes_by(Path::new(&other.path), &image.path);
        matches!(other.kind, ImageKind::Floating { .. })
            && other.machine == image.machine
            && image.build_id.map_or_else(by_name, |id| other.build_id == Some(id))
    };
    let mut files = context.recording.images.iter().filter(is_its);
    // With several builds of one name, nothing says which this is.
    match (files.next(), files.next()) {
        (Some(file), None) => {
            Image { path: file.path.clone(), build_id: file.build_id, ..image.clone() }
        }
        _ => image.clone(),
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
    let pieces = module_layout::place(file, &Module::of(image), None, None, &[])?;
    let distance = |address: RuntimeAddress| RuntimeAddress(address.0.wrapping_sub(start.0));
    let pieces = pieces.into_iter().map(|(range, shift)| {
        (distance(range.start)..distance(range.end), Shift(shift.0.wrapping_sub(start.0)))
    });
    verdict.grounds.push("its code sections were placed one after another".into());
    Ok((Placed::new(file, Layout::Pieces(pieces.collect())), verdict.outcome(file, None, &[])))
}

/// Finds the program of each address space that announced none: the one file that explains its
/// addresses best. Returns the frames that lie in none.
pub fn claim_spaces(
    context: &Context,
    machine: MachineId,
    kernel: Option<&Fit>,
    frames: Vec<FrameId>,
    claims: &mut Vec<Claim>,
) -> Vec<FrameId> {
    let mut spaces = BTreeMap::<ImageId, Vec<FrameId>>::new();
    for frame in frames {
        spaces
            .entry(context.recording.frames[frame].place.image().unwrap_or_default())
            .or_default()
            .push(frame);
    }
    let programs = if spaces.is_empty() { Vec::new() } else { programs(context, machine, kernel) };
    let mut owned: Vec<(Fit, &Image, Vec<FrameId>)> = Vec::new();
    let (mut rest, mut contested, mut trials) = (Vec::new(), Vec::new(), Vec::new());
    for (_, mut frames) in spaces {
        // Callers tell programs apart as well as samples do.
        let evidence = Evidence::new(frames.iter().map(|&frame| {
            let back = context.recording.frames[frame].is_return.into();
            let address = RuntimeAddress(context.address(frame).0.wrapping_sub(back));
            Sampled { address, samples: 1, in_kernel: 0 }
        }));
        let mut fits: Vec<_> = programs
            .iter()
            .filter_map(|(image, files)| {
                let mut contest = Contest::default();
                contest.enter(&target(context, image, &evidence), files);
                for trial in contest.trials {
                    if !trials.iter().any(|known: &Trial| known.path == trial.path) {
                        trials.push(trial);
                    }
                }
                Some((contest.winner.filter(|fit| fit.cover.hits > 0)?, image))
            })
            .collect();
        fits.sort_by_key(|(fit, _)| std::cmp::Reverse(fit.cover.hits));
        // A space may hold libraries too, so each file in turn takes what is left.
        for (fit, image) in &fits {
            let holds = |fit: &Fit, frame| fit.contains(context.address(frame));
            let own: Vec<_> = frames.extract_if(.., |&mut frame| holds(fit, frame)).collect();
            let is_rival = |(other, _): &(Fit, _)| {
                other.cover.hits == fit.cover.hits && !agree(&evidence, fit, other)
            };
            let is_same = |(known, ..): &&mut (Fit, _, _)| {
                Arc::ptr_eq(&known.file, &fit.file) && known.shift == fit.shift
            };
            match owned.iter_mut().find(is_same) {
                _ if own.is_empty() => {}
                _ if fits.iter().any(is_rival) => contested.extend(own),
                Some((.., frames)) => frames.extend(own),
                None => owned.push((fit.clone(), image, own)),
            }
        }
        rest.extend(frames);
    }
    for (fit, image, frames) in owned {
        let mut claim = Claim::new(machine, ObjectKind::Program, image.file_name(), frames)
            .of(&image.path, image.build_id);
        claim.take_fit(&fit);
        claims.push(claim);
    }
    let mut unplaced = unknown(machine, contested, Some(Reason::Ambiguous));
    unplaced.object.trials = trials;
    claims.push(unplaced);
    rest
}

/// Every program that may have run anywhere, with its files.
fn programs(
    context: &Context,
    machine: MachineId,
    kernel: Option<&Fit>,
) -> Vec<(Image, Vec<Arc<Candidate>>)> {
    let images = context.recording.images.iter().filter(|image| image.machine == machine);
    let floating = images.filter(|image| matches!(image.kind, ImageKind::Floating { .. }));
    let mut programs: Vec<_> =
        floating.map(|image| (image.clone(), candidates(context, image).0)).collect();
    for Entry { candidate, class, .. } in context.places.inventory.of(Role::Target) {
        let is_this = |other: &Arc<Candidate>| Arc::ptr_eq(other, candidate);
        let is_chosen = candidate.origin == Origin::Named || candidate.contents.is_some();
        // Any program in a system's folders that is linked at the usual address would seem to fit.
        let is_meant = *class == Class::Image || *class == Class::Program && is_chosen;
        if is_meant
            && !kernel.is_some_and(|kernel| is_this(&kernel.candidate))
            && !programs.iter().any(|(_, files)| files.iter().any(is_this))
            && candidate.file().is_ok_and(|file| !file.is_linux())
        {
            // A later build of an announced image must not pass for some other program.
            let mut announced = context.recording.images.iter();
            let namesake = announced.find(|image| goes_by(&candidate.given.path, &image.path));
            let build_id = namesake.and_then(|image| image.build_id);
            let path = candidate.given.path.to_string_lossy().into();
            let (kind, range) = (ImageKind::Floating { shift: None }, Default::default());
            let image = Image { machine, kind, path, build_id, range };
            programs.push((image, vec![candidate.clone()]));
        }
    }
    programs
}
