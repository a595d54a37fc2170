//! Finds the program of each of a target's address spaces that announced none: the one file that
//! explains its addresses best.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use kernray_model::{
    FrameId, Image, ImageKind, Interner, MachineId, ObjectKind, Reason, Role, RuntimeAddress, Trial,
};
use rustc_hash::FxHashSet;

use super::claim::Claim;
use super::{Context, target};
use crate::fit::evidence::{Evidence, Sampled};
use crate::fit::image::{Fit, Target};
use crate::fit::rivals::{Contest, agree};
use crate::search::candidate::Candidate;
use crate::search::clue::Clue;
use crate::search::inventory::Entry;

/// One that may have run anywhere.
struct Program {
    image: Image,
    files: Vec<Arc<Candidate>>,
    /// Its evidence is that of no space yet.
    target: Target<'static>,
}

/// Adds a claim for each program, and returns the frames that lie in none.
pub fn claim(
    context: &Context,
    machine: MachineId,
    kernel: Option<&Fit>,
    frames: Vec<FrameId>,
    claims: &mut Vec<Claim>,
) -> Vec<FrameId> {
    let mut spaces = BTreeMap::<_, Vec<_>>::new();
    for frame in frames {
        spaces.entry(context.recording.frames[frame].location.image()).or_default().push(frame);
    }
    let programs = if spaces.is_empty() { Vec::new() } else { programs(context, machine, kernel) };
    let (first, mut placings) = (claims.len(), Interner::default());
    let mut unplaced = Claim::unknown(machine, Vec::new(), Some(Reason::Ambiguous));
    let (mut rest, mut tried) = (Vec::new(), FxHashSet::default());
    for mut frames in spaces.into_values() {
        let evidence = evidence(context, &frames);
        let mut fits = Vec::new();
        for Program { image, files, target } in &programs {
            let mut contest = Contest::default();
            contest.enter(&Target { evidence: &evidence, ..*target }, files);
            let is_news = |trial: &Trial| tried.insert(trial.path.clone());
            unplaced.object.trials.extend(contest.trials.into_iter().filter(is_news));
            fits.extend(contest.winner.filter(|fit| fit.cover.hits > 0).map(|fit| (fit, image)));
        }
        fits.sort_by_key(|(fit, _)| Reverse(fit.cover.hits));
        // A space may hold libraries too, so each file in turn takes what is left.
        for (fit, image) in &fits {
            let is_own = |frame: &mut FrameId| fit.contains(context.address(*frame));
            let own: Vec<_> = frames.extract_if(.., is_own).collect();
            let is_rival = |(other, _): &(Fit, _)| {
                other.cover.hits == fit.cover.hits && !agree(&evidence, fit, other)
            };
            if own.is_empty() || fits.iter().any(is_rival) {
                unplaced.frames.extend(own);
                continue;
            }
            let index = first + placings.intern((Arc::as_ptr(&fit.file), fit.shift));
            if index == claims.len() {
                let claim = Claim::new(machine, ObjectKind::Program, image.file_name(), Vec::new());
                claims.push(claim.of(&image.path, image.build_id));
                claims[index].take_fit(fit);
            }
            claims[index].frames.extend(own);
        }
        rest.extend(frames);
    }
    claims.push(unplaced);
    rest
}

/// Callers tell programs apart as well as samples do.
fn evidence(context: &Context, frames: &[FrameId]) -> Evidence {
    Evidence::new(frames.iter().map(|&frame| {
        let back = context.recording.frames[frame].is_return.into();
        let address = RuntimeAddress(context.address(frame).0.wrapping_sub(back));
        Sampled { address, samples: 1, in_kernel: 0 }
    }))
}

/// Those that the recording tells of, and then the other files that were given.
fn programs(context: &Context, machine: MachineId, kernel: Option<&Fit>) -> Vec<Program> {
    static NO_EVIDENCE: Evidence = Evidence(Vec::new());
    let program = |image: Image, files| Program {
        target: target::target(context, &image, &NO_EVIDENCE),
        image,
        files,
    };
    let floating = context.catalog.floating(machine, Clue::Standalone).iter();
    let mut programs: Vec<_> =
        floating.map(|&it| program(it.clone(), target::candidates(context, it).0)).collect();
    let files = programs.iter().flat_map(|program| &program.files);
    let taken: FxHashSet<_> =
        files.chain(kernel.map(|it| &it.candidate)).map(Arc::as_ptr).collect();
    for Entry { candidate, .. } in context.places.inventory.find(Role::Target, [Clue::Standalone]) {
        if !taken.contains(&Arc::as_ptr(candidate))
            && candidate.file().is_ok_and(|file| !file.is_linux())
        {
            let path = &candidate.given.path;
            let image = Image {
                machine,
                kind: ImageKind::Floating { shift: None },
                path: path.to_string_lossy().into(),
                // A later build of an announced image must not pass for some other program.
                build_id: context.catalog.namesake(path).and_then(|image| image.build_id),
                range: Default::default(),
            };
            programs.push(program(image, vec![candidate.clone()]));
        }
    }
    programs
}
