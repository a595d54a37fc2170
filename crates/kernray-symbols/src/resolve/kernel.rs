//! Finds a machine's kernel, and divides among it, its modules and its programs the addresses
//! that the recording does not place.

use std::sync::Arc;

use kernray_model::{
    FrameId, Image, ImageKind, MachineId, Mode, Note, ObjectKind, Outcome, Place, Reason, Role,
    RuntimeAddress, Shift,
};

use super::claim::Claim;
use super::module::Modules;
use super::{Context, guest, target};
use crate::fit::Identity;
use crate::fit::image::{Basis, Fit, Target};
use crate::fit::rivals::Contest;
use crate::search::candidate::{Candidate, Origin};
use crate::search::inventory::{Class, Entry};

const LINUX: &str = "[kernel.kallsyms]";
/// Old versions of perf end the kernel's map at the first module or the top of memory.
const LONGEST_KERNEL: u64 = 128 << 20;

pub fn claims(context: &Context, machine: MachineId, frames: Vec<FrameId>) -> Vec<Claim> {
    let (recording, role) = (context.recording, context.role(machine));
    let could_be_kernel =
        |&frame: &FrameId| role != Role::Host || recording.frames[frame].mode == Mode::Kernel;
    let (frames, unmapped): (Vec<_>, Vec<_>) = frames.into_iter().partition(could_be_kernel);
    let mut claims = vec![unknown(machine, unmapped, Some(Reason::Unmapped))];
    if !frames.is_empty() {
        let is_bare = |&frame: &FrameId| matches!(recording.frames[frame].place, Place::Bare(_));
        let (bare, in_modules): (Vec<_>, Vec<_>) = frames.into_iter().partition(is_bare);
        let (in_spaces, in_modules): (Vec<_>, Vec<_>) =
            in_modules.into_iter().partition(|_| role == Role::Target);
        // A kernel may run all of its code in user mode, as a test on the host does.
        let evidence = context.evidence(if bare.is_empty() { &in_spaces } else { &bare });
        let search = KernelSearch {
            context,
            machine,
            target: target(context, machine, &evidence),
            contest: Contest::default(),
        };
        claims.extend(search.run(bare, in_modules, in_spaces));
    }
    claims.retain(|claim| {
        !claim.frames.is_empty()
            || !claim.object.trials.is_empty() && claim.object.kind == ObjectKind::Kernel
    });
    claims
}

pub fn unknown(machine: MachineId, frames: Vec<FrameId>, reason: Option<Reason>) -> Claim {
    let claim = Claim::new(machine, ObjectKind::Unknown, "[unknown]", frames);
    Claim {
        symbols: reason.map_or(super::claim::Symbols::Lacking, super::claim::Symbols::Withheld),
        ..claim
    }
}

fn target<'a>(
    context: &Context<'a>,
    machine: MachineId,
    evidence: &'a crate::fit::evidence::Evidence,
) -> Target<'a> {
    let (recording, is_host) = (context.recording, context.role(machine) == Role::Host);
    let image = recording.kernel(machine);
    let anchor = image.and_then(|image| match &image.kind {
        ImageKind::Kernel { anchor } => anchor.as_ref(),
        _ => None,
    });
    let length = image
        .zip(anchor)
        .filter(|(image, anchor)| is_host && image.range.start == anchor.address)
        .and_then(|(image, _)| {
            let ends_at_a_module =
                recording.images.iter().any(|other| other.range.start == image.range.end);
            Some(image.range.end.0 - image.range.start.0)
                .filter(|&length| !ends_at_a_module && (1..LONGEST_KERNEL).contains(&length))
        });
    let identity = Identity {
        arch: recording.machines[machine].arch.or(recording.machines[0].arch),
        same_word_size: is_host,
        build_id: image.and_then(|image| target::identity(context, image)),
        release: recording.header.release.as_deref().filter(|_| is_host),
    };
    let recorded = image.and_then(target::placement);
    Target {
        identity,
        anchor,
        length,
        anchor_is_certain: is_host,
        recorded,
        evidence,
        may_infer: true,
    }
}

struct KernelSearch<'a> {
    context: &'a Context<'a>,
    machine: MachineId,
    target: Target<'a>,
    contest: Contest,
}

impl KernelSearch<'_> {
    fn run(
        mut self,
        bare: Vec<FrameId>,
        in_modules: Vec<FrameId>,
        in_spaces: Vec<FrameId>,
    ) -> Vec<Claim> {
        let Self { context, machine, target, .. } = self;
        let (places, role, id) = (&context.places, context.role(machine), target.identity.build_id);
        if let Some(image) = context.recording.kernel(machine).filter(|_| role == Role::Target) {
            target::enter(context, image, &target, &mut self.contest);
        }
        let offered = places.inventory.of(role).filter(|entry| self.is_offered_as_linux(entry));
        self.contest
            .enter(&target, &offered.map(|entry| entry.candidate.clone()).collect::<Vec<_>>());
        let programs = if role == Role::Host {
            guest::Programs::default()
        } else {
            guest::place(context, role, &target, &mut self.contest)
        };

        let mut kallsyms = places.kallsyms(role, id).into_iter();
        if role != Role::Target {
            self.try_until_found(places.vmlinux(role, id).into_iter());
        }
        self.try_until_found(kallsyms.by_ref());
        self.try_until_found(places.boot_files(role).into_iter());
        if self.contest.winner.is_none() {
            let id = id.filter(|id| !id.is_hash());
            let fetched = places.on_server(id, "debuginfo", &mut self.contest.trials);
            self.try_until_found(fetched.into_iter());
        }

        let kernel = self.contest.winner.clone();
        let is_core = |&frame: &FrameId| {
            let address = context.address(frame);
            // Where a program lies over the kernel, only the recorded mode tells them apart.
            let is_programs =
                context.recording.frames[frame].mode == Mode::User && programs.hold(address);
            kernel.as_ref().is_some_and(|kernel| {
                kernel.contains(address)
                    || kernel.function_at(RuntimeAddress(address.0.wrapping_sub(1))).is_some()
                        && context.recording.frames[frame].is_return
            }) && !is_programs
        };
        let (mut core, mut outside): (Vec<_>, Vec<_>) = bare.into_iter().partition(is_core);
        outside.extend(in_modules);

        // Only a kallsyms knows the modules, so look on for one if the kernel came from elsewhere.
        let mut modules = Modules::new(context, machine, target.identity);
        modules.learn_from(&self.contest.fits);
        while !modules.explain(&outside)
            && kernel.as_ref().is_none_or(|kernel| kernel.file.is_linux())
            && let Some(next) = kallsyms.next()
        {
            self.try_found(next);
            modules.learn_from(&self.contest.fits);
        }
        let (mut claims, rest) = modules.claims(outside);
        let mut rest = programs.claim(context, machine, kernel.as_ref(), rest, &mut claims);
        for frame in target::claim_spaces(context, machine, kernel.as_ref(), in_spaces, &mut claims)
        {
            let is_kernels =
                kernel.as_ref().is_some_and(|fit| fit.contains(context.address(frame)));
            if is_kernels { &mut core } else { &mut rest }.push(frame);
        }
        self.claim_kernel(core, rest, &mut claims);
        claims
    }

    fn is_offered_as_linux(&self, entry: &Entry) -> bool {
        let Entry { candidate, class, .. } = entry;
        let is_host = self.context.role(self.machine) == Role::Host;
        if self.contest.has_tried(candidate) {
            return false;
        }
        let is_a_program = |image: &Image| {
            candidate.given.path.file_name().is_some_and(|name| name == image.file_name())
                || entry.build_id.is_some()
                    && entry.build_id == image.build_id
                    && !matches!(image.kind, ImageKind::Kernel { .. })
        };
        let is_said_to_be = candidate.given.is_kernel
            || candidate.is_labelled()
                && candidate.origin == Origin::Named
                && !self.context.recording.images.iter().any(is_a_program);
        match class {
            Class::Image => {
                is_host && is_said_to_be || candidate.file().is_ok_and(|file| file.is_linux())
            }
            Class::Unusable => true,
            _ => false,
        }
    }

    fn try_until_found(&mut self, mut candidates: impl Iterator<Item = Candidate>) {
        while self.contest.winner.is_none()
            && let Some(candidate) = candidates.next()
        {
            self.try_found(candidate);
        }
    }

    /// Tries a file that the user did not give.
    fn try_found(&mut self, candidate: Candidate) {
        if !candidate.exists() {
            return self.contest.trials.push(candidate.trial(Outcome::Missing));
        }
        let candidate = Arc::new(candidate);
        match self.objection_to_own(&candidate) {
            Some(why) => self.contest.trials.push(candidate.passed_over(why)),
            None => self.contest.enter(&self.target, &[candidate]),
        }
    }

    /// This machine's kernel is the recorded one only if something shows that it is.
    fn objection_to_own(&self, candidate: &Arc<Candidate>) -> Option<String> {
        let here = self
            .context
            .places
            .this_machine
            .as_ref()
            .filter(|_| candidate.origin == Origin::ThisMachine)?;
        let is_running = candidate.given.path.ends_with("kallsyms");
        let is_recorded = here.has_recorded_kernel && self.context.role(self.machine) == Role::Host;
        let own_id = || if is_running { here.kernel_id } else { candidate.file().ok()?.build_id };
        match self.target.identity.build_id.and_then(|recorded| Some((recorded, own_id()?))) {
            Some((recorded, own)) => (own != recorded).then(|| {
                format!("is of this machine's kernel, {own}, and not of the recorded one")
            }),
            None if !is_recorded => {
                Some("is of this machine's kernel, and nothing shows that the recording is".into())
            }
            None => {
                let has_moved = is_running
                    && self.target.fit(candidate).is_ok_and(|fit| fit.shift != Shift::NONE);
                has_moved.then(|| "is of a later boot, and no build id shows that the kernel is still the same".into())
            }
        }
    }

    /// `rest` lies in nothing that is known.
    fn claim_kernel(self, mut core: Vec<FrameId>, rest: Vec<FrameId>, claims: &mut Vec<Claim>) {
        let Self { context, machine, target, contest: Contest { winner, trials, .. } } = self;
        let (recording, role) = (context.recording, context.role(machine));
        let has_modules = recording
            .images
            .iter()
            .any(|image| image.machine == machine && image.kind == ImageKind::Module);
        let is_linux =
            role == Role::Host || winner.as_ref().map_or(has_modules, |fit| fit.file.is_linux());
        let split = (is_linux && role != Role::Host)
            .then(|| guest::linux_split(winner.as_ref(), target.anchor))
            .flatten();
        let is_kernels = |&frame: &FrameId| {
            split.map_or(context.may_be_kernel(frame), |split| context.address(frame) >= split)
        };
        let (in_kernel, in_user): (Vec<_>, Vec<_>) = rest.into_iter().partition(is_kernels);
        claims.push(unknown(machine, in_user, None).in_mode(split.map(|_| Mode::User)));

        let announced = recording.kernel(machine).filter(|_| role == Role::Target);
        let announced = announced.map(Image::file_name).filter(|name| !name.is_empty());
        let name = match &winner {
            _ if is_linux => LINUX.into(),
            Some(fit) if fit.candidate.origin == Origin::Filed => {
                announced.unwrap_or("[kernel]").into()
            }
            Some(fit) => fit.file.path.file_name().unwrap_or_default().to_string_lossy(),
            None => announced.unwrap_or("[kernel]").into(),
        };
        let mut claim = Claim::new(machine, ObjectKind::Kernel, &name, Vec::new())
            .of(&name, target.identity.build_id)
            .in_mode(Some(Mode::Kernel));
        claim.object.trials = trials;
        match &winner {
            None => core = in_kernel,
            Some(fit) => {
                claim.take_fit(fit);
                let (in_alias, in_kernel) =
                    guest::take_boot_alias(context, fit, &target, in_kernel, &mut claim);
                core.extend(in_alias);
                let reason = match () {
                    () if !is_linux => Reason::NoSymbols,
                    () if !fit.file.table().has_modules() => Reason::NoSymbols,
                    () if fit.shift != Shift::NONE => Reason::WrongBoot,
                    () => Reason::OutsideSymbols,
                };
                claims.push(unknown(machine, in_kernel, Some(reason)).in_mode(Some(Mode::Kernel)));
                claim.notes.extend(inferred(role, fit));
            }
        }
        claims.push(Claim { frames: core, ..claim });
    }
}

fn inferred(role: Role, fit: &Fit) -> Option<Note> {
    let path = fit.file.path.to_string_lossy();
    let message = format!(
        "{role}: the recording does not say where its kernel lay; the samples put {path} at the offset {}",
        fit.shift
    );
    let option = format!("{}={path}@{}", role.to_string().trim_start_matches("guest/"), fit.shift);
    let fix = format!(
        "to state the offset yourself, give `--symbols-from {}`",
        kernray_model::words::shell_word(&option)
    );
    (fit.basis == Basis::Inferred)
        .then(|| Note::info("offset-inferred", message).samples(fit.cover.samples).fix(fix))
}
