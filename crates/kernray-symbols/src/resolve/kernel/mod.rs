//! Divides the addresses that a recording does not place among a machine's kernel, its modules and
//! its programs.

pub mod extent;
mod search;

use kernray_model::words::shell_word;
use kernray_model::{
    FrameId, Image, Location, MachineId, Mode, Note, ObjectKind, Reason, Role, RuntimeAddress,
    Shift,
};

use self::search::KernelSearch;
use super::claim::{Claim, Layout};
use super::guest::Programs;
use super::module::Modules;
use super::{Context, spaces};
use crate::fit::image::{Basis, Fit, Target};
use crate::fit::rivals::Contest;
use crate::search::candidate::Origin;

const LINUX: &str = "[kernel.kallsyms]";

pub fn claims(context: &Context, machine: MachineId, frames: Vec<FrameId>) -> Vec<Claim> {
    let (recording, role) = (context.recording, context.role(machine));
    let could_be_kernel =
        |&frame: &FrameId| role != Role::Host || recording.frames[frame].mode == Mode::Kernel;
    let (frames, unmapped): (Vec<_>, Vec<_>) = frames.into_iter().partition(could_be_kernel);
    let mut claims = vec![Claim::unknown(machine, unmapped, Some(Reason::Unmapped))];
    if !frames.is_empty() {
        claims.extend(divide(context, machine, frames));
    }
    claims.retain(|claim| {
        !claim.frames.is_empty()
            || !claim.object.trials.is_empty() && claim.object.kind == ObjectKind::Kernel
    });
    claims
}

fn divide(context: &Context, machine: MachineId, frames: Vec<FrameId>) -> Vec<Claim> {
    let is_bare =
        |&id: &FrameId| matches!(context.recording.frames[id].location, Location::Absolute(_));
    let (bare, placed): (Vec<_>, Vec<_>) = frames.into_iter().partition(is_bare);
    let (in_spaces, in_modules) = match context.role(machine) {
        Role::Target => (placed, Vec::new()),
        _ => (Vec::new(), placed),
    };
    // A kernel may run all of its code in user mode, as a test on the host does.
    let evidence = context.evidence(if bare.is_empty() { &in_spaces } else { &bare });
    let target = search::target(context, machine, &evidence);
    let (mut search, programs) = KernelSearch::run(context, machine, target);
    let kernel = search.contest.winner.clone();
    let kernel = kernel.as_ref();
    let (mut core, mut outside): (Vec<_>, Vec<_>) = bare
        .into_iter()
        .partition(|&frame| kernel.is_some_and(|it| is_core(context, it, &programs, frame)));
    outside.extend(in_modules);

    // Only a kallsyms knows the modules, so look on for one if the kernel came from elsewhere.
    let mut modules = Modules::new(context, machine, target.identity);
    modules.learn_from(&search.contest.fits);
    while !modules.explain(&outside) && search.try_another_kallsyms() {
        modules.learn_from(&search.contest.fits);
    }
    let (mut claims, rest) = modules.claims(outside);
    let mut rest = programs.claim(context, machine, kernel, rest, &mut claims);
    for frame in spaces::claim(context, machine, kernel, in_spaces, &mut claims) {
        let is_kernels = kernel.is_some_and(|kernel| kernel.contains(context.address(frame)));
        if is_kernels { &mut core } else { &mut rest }.push(frame);
    }
    claims.extend(claim_kernel(context, machine, &target, search.contest, core, rest));
    claims
}

fn is_core(context: &Context, kernel: &Fit, programs: &Programs, id: FrameId) -> bool {
    let (frame, address) = (context.recording.frames[id], context.address(id));
    let is_after_last_call = || {
        frame.is_return && kernel.function_at(RuntimeAddress(address.0.wrapping_sub(1))).is_some()
    };
    // Where a program lies over the kernel, only the recorded mode tells them apart.
    (kernel.contains(address) || is_after_last_call())
        && !(frame.mode == Mode::User && programs.hold(address))
}

/// `core` lies in the kernel's image, and `rest` in nothing that is known.
fn claim_kernel(
    context: &Context,
    machine: MachineId,
    target: &Target,
    Contest { winner, trials, .. }: Contest,
    core: Vec<FrameId>,
    rest: Vec<FrameId>,
) -> Vec<Claim> {
    let (role, winner) = (context.role(machine), winner.as_ref());
    let has_modules = !context.catalog.modules(machine).is_empty();
    let is_linux = role == Role::Host || winner.map_or(has_modules, |fit| fit.file.is_linux());
    let is_linux_guest = is_linux && role != Role::Host;
    let split = is_linux_guest.then(|| extent::linux_split(winner, target.anchor)).flatten();
    let is_kernels = |&frame: &FrameId| {
        split.map_or(context.may_be_kernel(frame), |split| context.address(frame) >= split)
    };
    let (mut in_kernel, in_user): (Vec<_>, Vec<_>) = rest.into_iter().partition(is_kernels);
    let user = Claim::unknown(machine, in_user, None).in_mode(split.map(|_| Mode::User));

    let name = if is_linux { LINUX.into() } else { name(context, machine, winner) };
    let mut kernel = Claim::new(machine, ObjectKind::Kernel, &name, core)
        .of(&name, target.identity.build_id)
        .in_mode(Some(Mode::Kernel));
    kernel.object.trials = trials;
    let Some(fit) = winner else { return vec![user, Claim { frames: in_kernel, ..kernel }] };
    match extent::boot_alias(fit, target.evidence) {
        None => kernel.take_fit(fit),
        Some((alias, shift)) => {
            let is_in_alias = |frame: &mut FrameId| alias.contains(&context.address(*frame));
            kernel.frames.extend(in_kernel.extract_if(.., is_in_alias));
            let elsewhere = RuntimeAddress(0)..RuntimeAddress(u64::MAX);
            kernel.take_fit_as(fit, Layout::Pieces(vec![(alias, shift), (elsewhere, fit.shift)]));
        }
    }
    kernel.notes.extend(inferred(role, fit));
    let reason = match () {
        () if !is_linux || !fit.file.table().has_modules() => Reason::NoSymbols,
        () if fit.shift != Shift::NONE => Reason::WrongBoot,
        () => Reason::OutsideSymbols,
    };
    vec![user, Claim::unknown(machine, in_kernel, Some(reason)).in_mode(Some(Mode::Kernel)), kernel]
}

/// Of a kernel other than Linux. A file from a cache has lost its name.
fn name(context: &Context, machine: MachineId, winner: Option<&Fit>) -> String {
    if let Some(fit) = winner.filter(|fit| fit.candidate.origin != Origin::Filed) {
        return fit.file.path.file_name().unwrap_or_default().to_string_lossy().into();
    }
    let image = context.catalog.kernel(machine).filter(|_| context.role(machine) == Role::Target);
    image.map(Image::file_name).filter(|name| !name.is_empty()).unwrap_or("[kernel]").into()
}

fn inferred(role: Role, fit: &Fit) -> Option<Note> {
    let path = fit.file.path.to_string_lossy();
    let message = format!(
        "{role}: the recording does not say where its kernel lay; the samples put {path} at the offset {}",
        fit.shift
    );
    let option = format!("{}={path}@{}", role.to_string().trim_start_matches("guest/"), fit.shift);
    let fix =
        format!("to state the offset yourself, give `--symbols-from {}`", shell_word(&option));
    (fit.basis == Basis::Inferred)
        .then(|| Note::info("offset-inferred", message).samples(fit.cover.samples).fix(fix))
}
