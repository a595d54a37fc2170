//! A guest's samples come with no maps. Its files are placed by where the samples fall: one as its
//! kernel, if Linux is not, and the others as the programs on it.

use std::sync::Arc;

use kernray_model::{
    FrameId, MachineId, Mode, ObjectKind, Outcome, Reason, Role, RuntimeAddress, Trial,
};
use rustc_hash::FxHashMap;

use super::Context;
use super::claim::Claim;
use super::kernel::extent::UPPER_HALF;
use crate::fit::Identity;
use crate::fit::evidence::Evidence;
use crate::fit::image::{Fit, Target};
use crate::fit::rivals::{Contest, agree};
use crate::search::candidate::Candidate;
use crate::search::clue::{Class, Clue};
use crate::search::inventory::Entry;

#[derive(Default)]
pub struct Programs {
    fits: Vec<Fit>,
    misfits: Vec<Trial>,
}

/// Enters the guest's files that may be its kernel into the contest, and returns the others.
pub fn place(context: &Context, role: Role, target: &Target, contest: &mut Contest) -> Programs {
    let is_meant = |Entry { candidate, class, build_id }: &&Entry| {
        let may_be_hosts = role != Role::Target && candidate.given.scope.includes(Role::Host);
        let is_hosts = context.catalog.ran_on_host(*build_id)
            || *class == Class::Program && context.catalog.has_name_of(&candidate.given.path);
        !(may_be_hosts && is_hosts) && candidate.file().is_ok_and(|file| !file.is_linux())
    };
    let identity = Identity { arch: target.identity.arch, ..Identity::default() };
    let as_program = Target {
        identity,
        anchor: None,
        length: None,
        recorded: None,
        may_infer: false,
        ..*target
    };
    let (mut fits, mut misfits) = (Vec::new(), Vec::new());
    let given = context.places.inventory.find(role, [Clue::Standalone]);
    for Entry { candidate, .. } in given.into_iter().filter(is_meant) {
        if role == Role::Target && contest.has_tried(candidate) {
            continue;
        }
        match as_program.fit(candidate) {
            Ok(fit) => fits.push(fit),
            Err(rejection) => misfits.push((candidate.clone(), rejection)),
        }
    }

    if contest.winner.is_none() {
        let mut entrants = take_kernels(&mut fits, target.evidence);
        if entrants.is_empty() {
            let could_move = misfits.extract_if(.., |(candidate, _)| {
                candidate.file().is_ok_and(|file| !file.is_hosted())
            });
            entrants.extend(could_move.map(|(candidate, _)| candidate));
        }
        let evidence = target.evidence.filter(|sampled| {
            sampled.in_kernel > 0 || !fits.iter().any(|fit| fit.contains(sampled.address))
        });
        let unexplained =
            evidence.filter(|sampled| !fits.iter().any(|fit| fit.contains(sampled.address)));
        let evidence = if unexplained.0.is_empty() { &evidence } else { &unexplained };
        contest.enter(&Target { evidence, ..*target }, &entrants);
    }
    fits.extend(
        misfits
            .extract_if(.., |(candidate, _)| candidate.is_forced)
            .filter_map(|(candidate, why)| as_program.force(&candidate, &why)),
    );
    Programs {
        fits,
        misfits: misfits.into_iter().map(|(candidate, why)| candidate.rejected(why)).collect(),
    }
}

/// Takes out the file that looks most like a kernel, with the others that claim its samples.
fn take_kernels(fits: &mut Vec<Fit>, evidence: &Evidence) -> Vec<Arc<Candidate>> {
    let has_upper_half = evidence.0.last().is_some_and(|last| last.address >= UPPER_HALF);
    let is_high = |fit: &Fit| {
        evidence
            .0
            .iter()
            .any(|sampled| sampled.address >= UPPER_HALF && fit.contains(sampled.address))
    };
    // The recorded modes may be stale, but they are all that tells two low files apart.
    let kernel_share = |fit: &Fit| 100 * fit.cover.in_kernel / fit.cover.samples.max(1);
    let could_be = |fit: &Fit| {
        !fit.file.is_hosted()
            && (fit.candidate.given.is_kernel
                || is_high(fit)
                || !has_upper_half && kernel_share(fit) >= 50)
    };
    let likeliest = fits
        .iter()
        .rev()
        .filter(|fit| could_be(fit))
        .max_by_key(|fit| (fit.candidate.given.is_kernel, is_high(fit), kernel_share(fit)));
    let Some(likeliest) = likeliest.cloned() else { return Vec::new() };
    let is_rival = |fit: &mut Fit| {
        let shared = evidence
            .0
            .iter()
            .filter(|sampled| fit.contains(sampled.address) && likeliest.contains(sampled.address));
        could_be(fit)
            && fit.candidate.given.is_kernel == likeliest.candidate.given.is_kernel
            && 2 * shared.count() >= fit.cover.hits
    };
    fits.extract_if(.., is_rival).map(|fit| fit.candidate).collect()
}

impl Programs {
    pub fn hold(&self, address: RuntimeAddress) -> bool {
        self.fits.iter().any(|fit| fit.contains(address))
    }

    /// Adds a claim for each program, and returns the frames that lie in none.
    pub fn claim(
        mut self,
        context: &Context,
        machine: MachineId,
        kernel: Option<&Fit>,
        frames: Vec<FrameId>,
        claims: &mut Vec<Claim>,
    ) -> Vec<FrameId> {
        let mode = kernel.filter(|kernel| kernel.file.is_linux()).map(|_| Mode::User);
        let evidence = context.evidence(&frames);
        self.fits.sort_by_key(|fit| fit.file.elf.is_none());
        let mut owned = vec![Vec::new(); self.fits.len()];
        let (mut contested, mut rest) = (Vec::new(), Vec::new());
        let mut clashes = FxHashMap::default();
        let mut clash = |a: usize, b: usize| {
            *clashes
                .entry((a, b))
                .or_insert_with(|| !agree(&evidence, &self.fits[a], &self.fits[b]))
        };
        for frame in frames {
            let mut holders = (0..self.fits.len())
                .filter(|&index| self.fits[index].contains(context.address(frame)));
            match holders.next() {
                Some(first) if holders.any(|other| clash(first, other)) => contested.push(frame),
                Some(first) => owned[first].push(frame),
                None => rest.push(frame),
            }
        }
        let mut unplaced =
            Claim::unknown(machine, contested, Some(Reason::Ambiguous)).in_mode(mode);
        unplaced.object.trials = self.misfits;
        for (fit, frames) in self.fits.iter().zip(owned) {
            if frames.is_empty() {
                unplaced.object.trials.push(fit.candidate.trial(Outcome::Spare));
                continue;
            }
            let name = fit.file.path.file_name().unwrap_or_default().to_string_lossy();
            let mut claim = Claim::new(machine, ObjectKind::Program, &name, frames).in_mode(mode);
            claim.take_fit(fit);
            claims.push(claim);
        }
        claims.push(unplaced);
        rest
    }
}
