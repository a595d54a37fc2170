//! Divides the addresses that a recording does not place among a machine's kernel, its modules and
//! its programs.

pub mod likeliest;
pub mod search;

use std::ops::Range;

use kernray_model::words::shell_word;
use kernray_model::{
    FrameId, Image, LinkAddress, Location, MachineId, Mode, Note, ObjectKind, Reason, Role,
    RuntimeAddress, Shift,
};

use self::search::KernelSearch;
use super::guest::Programs;
use super::module::Modules;
use super::{Binder, Binding, BoundFile, Layout, listed, spaces};
use crate::fit::{Basis, Choice, Fit, Observed, Samples, Similarity};
use crate::os;
use crate::os::linux::LINUX;
use crate::search::Origin;

pub fn bind(binder: &Binder, machine: MachineId, frames: Vec<FrameId>) -> Vec<Binding> {
    let (recording, role) = (binder.recording, binder.role(machine));
    let could_be_kernel =
        |&frame: &FrameId| role != Role::Host || recording.frames[frame].mode == Mode::Kernel;
    let (frames, unmapped): (Vec<_>, Vec<_>) = frames.into_iter().partition(could_be_kernel);
    let mut bindings = vec![Binding::unknown(machine, unmapped, Some(Reason::Unmapped))];
    if !frames.is_empty() {
        bindings.extend(divide(binder, machine, frames));
    }
    bindings.retain(|Binding { frames, object, .. }| {
        !frames.is_empty() || !object.trials.is_empty() && object.kind == ObjectKind::Kernel
    });
    bindings
}

fn divide(binder: &Binder, machine: MachineId, frames: Vec<FrameId>) -> Vec<Binding> {
    let is_absolute =
        |&id: &FrameId| matches!(binder.recording.frames[id].location, Location::Absolute(_));
    let (absolute, mapped): (Vec<_>, Vec<_>) = frames.into_iter().partition(is_absolute);
    let (in_spaces, in_modules) =
        if binder.is_target(machine) { (mapped, Vec::new()) } else { (Vec::new(), mapped) };
    // A kernel may run all of its code in user mode, as a test on the host does.
    let samples = binder.sampled(if absolute.is_empty() { &in_spaces } else { &absolute });
    let observed = search::observed(binder, machine, &samples);
    let (mut search, programs) = KernelSearch::run(binder, machine, observed);
    let kernel = search.choice.best.clone();
    let kernel = kernel.as_ref();
    let (mut core, mut outside): (Vec<_>, Vec<_>) = absolute
        .into_iter()
        .partition(|&frame| kernel.is_some_and(|it| is_core(binder, it, &programs, frame)));
    outside.extend(in_modules);

    // Only a kallsyms knows the modules, so look on for one if the kernel came from elsewhere.
    let mut modules = Modules::new(binder, machine);
    modules.learn_from(&search.choice.fits);
    while !modules.explain(&outside) && search.try_another_kallsyms() {
        modules.learn_from(&search.choice.fits);
    }
    let (mut bindings, rest) = modules.bind(outside);
    let mut rest = programs.bind(binder, machine, kernel, rest, &mut bindings);
    for frame in spaces::bind(binder, machine, kernel, in_spaces, &mut bindings) {
        let is_kernels = kernel.is_some_and(|kernel| kernel.contains(binder.address(frame)));
        if is_kernels { &mut core } else { &mut rest }.push(frame);
    }
    bindings.extend(bind_kernel(binder, machine, &observed, search.choice, core, rest));
    bindings
}

fn is_core(binder: &Binder, kernel: &Fit, programs: &Programs, id: FrameId) -> bool {
    let (frame, address) = (binder.recording.frames[id], binder.address(id));
    let is_after_last_call = || {
        frame.is_return && kernel.function_at(RuntimeAddress(address.0.wrapping_sub(1))).is_some()
    };
    // Where a program lies over the kernel, only the recorded mode tells them apart.
    (kernel.contains(address) || is_after_last_call())
        && !(frame.mode == Mode::User && programs.hold(address))
        && (kernel.file.os().patches_itself || !kernel.code.is_foreign(address))
}

/// `core` lies in the kernel's image, and `rest` in nothing that is known.
fn bind_kernel(
    binder: &Binder,
    machine: MachineId,
    observed: &Observed,
    Choice { best, trials, .. }: Choice,
    core: Vec<FrameId>,
    rest: Vec<FrameId>,
) -> Vec<Binding> {
    let (role, best) = (binder.role(machine), best.as_ref());
    let seen = binder.seen_kernel(machine);
    let os = match best {
        None if seen.is_some() => &LINUX,
        Some(fit) if role != Role::Host => fit.file.os(),
        None if role != Role::Host && binder.index.modules(machine).is_empty() => &os::UNKNOWN,
        // Only Linux makes a host's recordings, or a guest's maps of modules.
        _ => &LINUX,
    };
    // The modes that a host records of a guest may be stale, so the address decides.
    let text = best.and_then(text_start).or(observed.anchor.map(|anchor| anchor.address));
    let family = best.and_then(|fit| fit.file.family());
    let split = text.filter(|_| role != Role::Host).and_then(|text| (os.user_split)(family, text));
    let is_kernels = |&frame: &FrameId| {
        split.map_or(binder.may_be_kernel(frame), |split| binder.address(frame) >= split)
    };
    let (mut in_kernel, in_user): (Vec<_>, Vec<_>) = rest.into_iter().partition(is_kernels);
    let user = Binding::unknown(machine, in_user, None).in_mode(split.map(|_| Mode::User));

    let name = os.kernel_name.map_or_else(|| file_name(binder, machine, best), String::from);
    let mut kernel = Binding::new(machine, ObjectKind::Kernel, &name, core)
        .of(&name, observed.identity.build_id)
        .in_mode(Some(Mode::Kernel));
    kernel.object.trials = trials;
    let outside = |frames, reason| {
        Binding::unknown(machine, frames, Some(reason)).in_mode(Some(Mode::Kernel))
    };
    let Some(fit) = best else {
        let Some(functions) = seen else {
            return vec![user, Binding { frames: in_kernel, ..kernel }];
        };
        let bound = listed::as_file(&name, functions);
        let is_listed = |frame: &mut FrameId| {
            let (address, back) =
                (binder.address(*frame), binder.recording.frames[*frame].is_return);
            [0, back.into()]
                .iter()
                .any(|&back| bound.find(LinkAddress(address.0.wrapping_sub(back))).is_some())
        };
        kernel.frames.extend(in_kernel.extract_if(.., is_listed));
        listed::bind_from_memory(&mut kernel, bound);
        return vec![user, outside(in_kernel, Reason::NoSymbols), kernel];
    };
    let mut bound = BoundFile::of(fit);
    if let Some((alias, shift)) = boot_alias(fit, observed.samples) {
        let is_in_alias = |frame: &mut FrameId| alias.contains(&binder.address(*frame));
        kernel.frames.extend(in_kernel.extract_if(.., is_in_alias));
        let elsewhere = RuntimeAddress(0)..RuntimeAddress(u64::MAX);
        bound.layout = Layout::Sections(vec![(alias, shift), (elsewhere, fit.shift())]);
    }
    kernel.set_fit(fit, bound);
    kernel.notes.extend([inferred(role, fit), patched(fit)].into_iter().flatten());
    let reason = match fit.shift() {
        _ if !fit.file.table().has_modules() => Reason::NoSymbols,
        Shift::NONE => Reason::OutsideSymbols,
        _ => Reason::WrongBoot,
    };
    vec![user, outside(in_kernel, reason), kernel]
}

fn text_start(kernel: &Fit) -> Option<RuntimeAddress> {
    let text = kernel.file.table().landmarks.get("_stext");
    text.map(|text| kernel.shift().apply(text)).or_else(|| kernel.start())
}

/// A higher-half kernel starts out running where it was loaded. Its ELF file says where that is,
/// unless it moves itself, and the samples there must bear it out.
fn boot_alias(kernel: &Fit, samples: &Samples) -> Option<(Range<RuntimeAddress>, Shift)> {
    let file = &kernel.file;
    let mut segments = file.elf.as_ref().filter(|_| !file.os().has_kaslr)?.segments.iter();
    let segment = segments.find(|it| it.is_code && (1..it.address.0).contains(&it.physical))?;
    let alias = RuntimeAddress(segment.physical)
        ..RuntimeAddress(segment.physical.saturating_add(segment.size));
    let shift = Shift::between(segment.address, alias.start);
    let there = samples.filter(|it| alias.contains(&it.address) && !kernel.contains(it.address));
    let coverage = there.coverage(file.table(), file.regions(), shift);
    (coverage.hits > 0 && coverage.gaps == 0 && coverage.in_kernel == coverage.samples)
        .then_some((alias, shift))
}

/// A file from a cache has lost its name.
fn file_name(binder: &Binder, machine: MachineId, best: Option<&Fit>) -> String {
    if let Some(fit) = best.filter(|fit| fit.candidate.origin != Origin::Filed) {
        return fit.file.path.file_name().unwrap_or_default().to_string_lossy().into();
    }
    let image = binder.index.kernel(machine).filter(|_| binder.is_target(machine));
    image.map(Image::file_name).filter(|name| !name.is_empty()).unwrap_or("[kernel]").into()
}

fn inferred(role: Role, fit: &Fit) -> Option<Note> {
    let (path, shift) = (fit.file.path.to_string_lossy(), fit.shift());
    let message = format!(
        "{role}: the recording does not say where its kernel lay; the samples put {path} at the offset {shift}"
    );
    let option = format!("{}={path}@{shift}", role.to_string().trim_start_matches("guest/"));
    let fix =
        format!("to state the offset yourself, give `--symbols-from {}`", shell_word(&option));
    (fit.place.basis == Basis::Inferred)
        .then(|| Note::info("offset-inferred", message).samples(fit.coverage.samples).fix(fix))
}

/// A little of any kernel's code may be patched, or be data.
fn patched(fit: &Fit) -> Option<Note> {
    let Similarity { same, different } = fit.code.similarity;
    (different > same / 50 && !fit.file.os().patches_itself).then(|| {
        let path = fit.file.path.display();
        Note::warning(
            "code-differs",
            format!("the guest's code differs from {path}, so names may be wrong"),
        )
        .fix("unless it patches itself, check that the disk or ISO that it boots has this build")
    })
}
