//! A guest's samples come with no maps. Its files are placed by where the samples fall: one as its
//! kernel, unless that is known, and the others as the programs on it.

use std::sync::Arc;

use kernray_model::{
    FrameId, MachineId, Mode, ObjectKind, Outcome, Reason, Role, RuntimeAddress, Trial,
};
use rustc_hash::FxHashMap;

use super::kernel::likeliest::{Signs, likeliest};
use super::{Binder, Binding, BoundFile};
use crate::fit::{Choice, Fit, Identity, Observed, Samples, agree};
use crate::os::UPPER_HALF;
use crate::search::{Candidate, Class, GivenFile};

#[derive(Default)]
pub struct Programs {
    fits: Vec<Fit>,
    misfits: Vec<Trial>,
}

/// Considers the guest's files that may be its kernel, and returns the others.
pub fn fit(
    binder: &Binder,
    machine: MachineId,
    observed: &Observed,
    choice: &mut Choice,
) -> Programs {
    let (role, is_target) = (binder.role(machine), binder.is_target(machine));
    let is_meant = |GivenFile { candidate, class, build_id, .. }: &&GivenFile| {
        let may_be_hosts = !is_target && candidate.given.scope.includes(Role::Host);
        let is_hosts = binder.index.ran_on_host(*build_id)
            || *class == Class::Program && binder.index.has_name_of(&candidate.given.path);
        !(may_be_hosts && is_hosts)
    };
    let identity = Identity { arch: observed.identity.arch, ..Identity::default() };
    let as_program = Observed { code: observed.code, ..Observed::new(identity, observed.samples) };
    let (mut fits, mut misfits) = (Vec::new(), Vec::new());
    for GivenFile { candidate, .. } in binder.finder.inventory.standalone(role).filter(is_meant) {
        if is_target && choice.has_tried(candidate) {
            continue;
        }
        match as_program.fit(candidate) {
            Ok(fit) => fits.push(fit),
            Err(rejection) => misfits.push((candidate.clone(), rejection)),
        }
    }

    if choice.best.is_none() {
        let mut kernels = take_kernels(&mut fits, observed.samples);
        if kernels.is_empty() {
            let could_move = misfits.extract_if(.., |(candidate, _)| {
                candidate.file().is_ok_and(|file| !file.is_hosted())
            });
            kernels.extend(could_move.map(|(candidate, _)| candidate));
        }
        let samples = observed.samples.filter(|sampled| {
            sampled.in_kernel > 0 || !fits.iter().any(|fit| fit.contains(sampled.address))
        });
        let unexplained =
            samples.filter(|sampled| !fits.iter().any(|fit| fit.contains(sampled.address)));
        let samples = if unexplained.0.is_empty() { &samples } else { &unexplained };
        choice.consider(&Observed { samples, ..*observed }, &kernels);
    }
    let forced = misfits.extract_if(.., |(candidate, _)| candidate.is_forced);
    fits.extend(forced.filter_map(|(candidate, why)| as_program.force(&candidate, &why)));
    let misfits = misfits.into_iter().map(|(candidate, why)| candidate.rejected(why)).collect();
    Programs { fits, misfits }
}

/// Takes out the file that looks most like a kernel, with the others that claim its samples.
fn take_kernels(fits: &mut Vec<Fit>, samples: &Samples) -> Vec<Arc<Candidate>> {
    let has_upper_half = samples.0.last().is_some_and(|last| last.address >= UPPER_HALF);
    let signs = |fit: &Fit| Signs {
        is_stated: fit.candidate.given.is_kernel,
        is_high: samples.addresses().any(|address| address >= UPPER_HALF && fit.contains(address)),
        // The recorded modes may be stale, but they are all that tells two low files apart.
        kernel_share: 100 * fit.coverage.in_kernel / fit.coverage.samples.max(1),
        ..Signs::of(&fit.file)
    };
    let could_be = |it: &Signs| {
        it.is_freestanding
            && (it.is_stated || it.is_high || !has_upper_half && it.kernel_share >= 50)
    };
    let all = fits.iter().map(|fit| Some(signs(fit)).filter(could_be).unwrap_or_default());
    let Some(best) = likeliest(all).map(|index| fits[index].clone()) else { return Vec::new() };
    let is_rival = |fit: &mut Fit| {
        let shared = samples.addresses().filter(|&it| fit.contains(it) && best.contains(it));
        could_be(&signs(fit))
            && fit.candidate.given.is_kernel == best.candidate.given.is_kernel
            && 2 * shared.count() >= fit.coverage.hits
    };
    fits.extract_if(.., is_rival).map(|fit| fit.candidate).collect()
}

impl Programs {
    pub fn hold(&self, address: RuntimeAddress) -> bool {
        self.fits.iter().any(|fit| fit.contains(address))
    }

    /// Adds a binding for each program, and returns the frames that lie in none.
    pub fn bind(
        mut self,
        binder: &Binder,
        machine: MachineId,
        kernel: Option<&Fit>,
        frames: Vec<FrameId>,
        bindings: &mut Vec<Binding>,
    ) -> Vec<FrameId> {
        let mode = kernel.filter(|kernel| kernel.file.os().is_known()).map(|_| Mode::User);
        let samples = binder.sampled(&frames);
        self.fits.sort_by_key(|fit| fit.file.elf.is_none());
        let mut owned = vec![Vec::new(); self.fits.len()];
        let (mut contested, mut rest) = (Vec::new(), Vec::new());
        let mut clashes = FxHashMap::default();
        let mut clash = |a: usize, b: usize| {
            *clashes.entry((a, b)).or_insert_with(|| !agree(&samples, &self.fits[a], &self.fits[b]))
        };
        for frame in frames {
            let mut holders = (0..self.fits.len())
                .filter(|&index| self.fits[index].contains(binder.address(frame)));
            match holders.next() {
                Some(first) if holders.any(|other| clash(first, other)) => contested.push(frame),
                Some(first) => owned[first].push(frame),
                None => rest.push(frame),
            }
        }
        let mut unplaced =
            Binding::unknown(machine, contested, Some(Reason::Ambiguous)).in_mode(mode);
        unplaced.object.trials = self.misfits;
        for (fit, frames) in self.fits.iter().zip(owned) {
            if frames.is_empty() {
                unplaced.object.trials.push(fit.candidate.trial(Outcome::Spare));
                continue;
            }
            let name = fit.file.path.file_name().unwrap_or_default().to_string_lossy();
            let mut binding =
                Binding::new(machine, ObjectKind::Program, &name, frames).in_mode(mode);
            binding.set_fit(fit, BoundFile::of(fit));
            bindings.push(binding);
        }
        bindings.push(unplaced);
        rest
    }
}
