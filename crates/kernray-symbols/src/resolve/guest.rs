//! A guest's samples come with no maps. Its files are placed by where the samples fall: one as its
//! kernel, if Linux is not, and the others as the programs on it.

use std::sync::Arc;

use kernray_model::{
    Anchor, Family, FrameId, MachineId, Mode, ObjectKind, Outcome, Reason, Role, RuntimeAddress,
    Shift, Trial,
};

use super::Context;
use super::claim::{Claim, Layout, Placed};
use super::kernel::unknown;
use crate::fit::Identity;
use crate::fit::evidence::Evidence;
use crate::fit::image::{Fit, Target};
use crate::fit::rivals::{Contest, agree};
use crate::search::candidate::Origin;
use crate::search::inventory::{Class, Entry};

const UPPER_HALF: RuntimeAddress = RuntimeAddress(1 << 63);

#[derive(Default)]
pub struct Programs {
    fits: Vec<Fit>,
    misfits: Vec<Trial>,
}

/// Enters the guest's files that may be its kernel into the contest, and returns the others.
pub fn place(context: &Context, role: Role, target: &Target, contest: &mut Contest) -> Programs {
    let is_hosts = |entry: &Entry| {
        entry.build_id.is_some()
            && context.recording.images.iter().any(|image| {
                image.build_id == entry.build_id && context.role(image.machine) == Role::Host
            })
    };
    // Any program that is linked at the usual address would seem to fit, so one must be meant.
    let is_meant = |entry: &&Entry| {
        let is_for_guests =
            role == Role::Target || !entry.candidate.given.scope.includes(Role::Host);
        match entry.class {
            Class::Image => {
                (is_for_guests || !is_hosts(entry))
                    && entry.candidate.file().is_ok_and(|file| !file.is_linux())
            }
            Class::Program => {
                (entry.candidate.origin == Origin::Named || entry.candidate.contents.is_some())
                    && (is_for_guests || !is_hosts(entry) && !names_a_host_program(context, entry))
            }
            _ => false,
        }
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
    for Entry { candidate, .. } in context.places.inventory.of(role).filter(is_meant) {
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
            .extract_if(.., |(candidate, _)| candidate.is_trusted)
            .filter_map(|(candidate, why)| as_program.force(&candidate, &why)),
    );
    Programs {
        fits,
        misfits: misfits.into_iter().map(|(candidate, why)| candidate.rejected(why)).collect(),
    }
}

fn names_a_host_program(context: &Context, entry: &Entry) -> bool {
    let name = entry.candidate.given.path.file_name().unwrap_or_default();
    context.recording.images.iter().any(|image| name == image.file_name())
}

/// Takes out the file that looks most like a kernel, with the others that claim its samples.
fn take_kernels(
    fits: &mut Vec<Fit>,
    evidence: &Evidence,
) -> Vec<Arc<crate::search::candidate::Candidate>> {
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
        let clash: Vec<Vec<bool>> = self
            .fits
            .iter()
            .map(|a| self.fits.iter().map(|b| !agree(&evidence, a, b)).collect())
            .collect();
        for frame in frames {
            let mut holders = (0..self.fits.len())
                .filter(|&index| self.fits[index].contains(context.address(frame)));
            match holders.next() {
                Some(first) if holders.any(|other| clash[first][other]) => contested.push(frame),
                Some(first) => owned[first].push(frame),
                None => rest.push(frame),
            }
        }
        let mut unplaced = unknown(machine, contested, Some(Reason::Ambiguous)).in_mode(mode);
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

/// The lowest address of a Linux guest's kernel. `None` on s390x, whose kernel has a space of its own.
pub fn linux_split(kernel: Option<&Fit>, anchor: Option<&Anchor>) -> Option<RuntimeAddress> {
    let family = kernel.and_then(|kernel| kernel.file.family());
    let text = kernel
        .and_then(|kernel| Some(kernel.shift.apply(kernel.file.table().landmarks.get("_stext")?)));
    let text = text.or(kernel.and_then(Fit::start)).or(anchor.map(|anchor| anchor.address))?;
    // 32-bit ARM keeps its modules in the 16 MiB below the split.
    let modules = if family == Some(Family::Arm) { 16 << 20 } else { 0 };
    match family {
        Some(Family::S390) => None,
        _ if text.0 > u32::MAX.into() => Some(UPPER_HALF),
        _ => Some(RuntimeAddress((text.0 & 0xf000_0000).checked_sub(modules)?)),
    }
}

/// A higher-half kernel starts out running where it was loaded. Its ELF file says where that is,
/// and the samples there must bear it out. Returns the frames that lie there, and the others.
pub fn take_boot_alias(
    context: &Context,
    kernel: &Fit,
    target: &Target,
    frames: Vec<FrameId>,
    claim: &mut Claim,
) -> (Vec<FrameId>, Vec<FrameId>) {
    let segments = kernel.file.elf.iter().flat_map(|elf| &elf.segments);
    let mut moved = segments.filter(|segment| {
        segment.is_code && segment.physical != 0 && segment.physical < segment.address.0
    });
    let Some(segment) = moved.next().filter(|_| !kernel.file.is_linux()) else {
        return (Vec::new(), frames);
    };
    let alias = RuntimeAddress(segment.physical)
        ..RuntimeAddress(segment.physical.saturating_add(segment.size));
    let shift = Shift::between(segment.address, alias.start);
    let there = target
        .evidence
        .filter(|sampled| alias.contains(&sampled.address) && !kernel.contains(sampled.address));
    let cover = there.cover(kernel.file.table(), &kernel.file.regions(), shift);
    if cover.hits == 0 || cover.gaps > 0 || cover.in_kernel < cover.samples {
        return (Vec::new(), frames);
    }
    let (in_alias, others): (Vec<_>, Vec<_>) =
        frames.into_iter().partition(|&frame| alias.contains(&context.address(frame)));
    claim.take(Placed::new(
        &kernel.file,
        Layout::Pieces(vec![
            (alias, shift),
            (RuntimeAddress(0)..RuntimeAddress(u64::MAX), kernel.shift),
        ]),
    ));
    (in_alias, others)
}
