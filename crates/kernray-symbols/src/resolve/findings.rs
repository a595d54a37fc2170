//! Turns what was decided into notes: what has no name and why, and what to doubt.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use kernray_model::words::counted;
use kernray_model::{
    Interner, Mode, Names, Note, ObjectId, ObjectKind, Outcome, Reason, Role, Severity,
    SymbolizedFrame, Trial, Trust,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::unnamed::{Unnamed, grouped, whose};
use crate::bind::Binder;
use crate::search::{Class, GivenFile, Origin};

pub fn notes(binder: &Binder, names: &Names) -> Vec<Note> {
    let mut named = vec![0; names.objects.len()];
    let mut unnamed = BTreeMap::<(ObjectId, Reason, bool), u64>::new();
    let mut in_firmware = 0;
    let sampled: Vec<_> = names.by_inline_chain(&binder.samples).filter(|it| it.1 > 0).collect();
    for &(leaf, samples) in &sampled {
        match leaf.function {
            Ok(_) => named[leaf.object.index()] += samples,
            Err(Reason::NoSymbols)
                if leaf.mode == Mode::Firmware
                    && names.objects[leaf.object].kind == ObjectKind::Unknown =>
            {
                in_firmware += samples;
            }
            Err(reason) => {
                let key = (leaf.object, reason, is_stray_kernel(names, leaf));
                *unnamed.entry(key).or_default() += samples;
            }
        }
    }
    let (mut notes, mut blamed) = (Vec::new(), FxHashSet::default());
    for group in grouped(names, unnamed) {
        blamed.extend(group.rejected_file().map(|(path, _)| path));
        notes.push(group.note(binder, names));
    }
    notes.extend((in_firmware > 0).then(|| firmware(in_firmware)));
    notes.extend(unused_files(binder, names, blamed));
    notes.extend(doubts(binder, names, &named));
    notes.extend(missing_guests(binder, names, &sampled));
    notes
}

/// On the code that has no name and no note, mostly because it is only ever a caller.
pub fn minor_notes(binder: &Binder, names: &Names) -> Vec<Note> {
    let subjects = names.notes.iter().flat_map(|it| it.objects.iter().map(|&id| (id, it.code)));
    let covered: FxHashSet<_> = subjects.collect();
    let unnamed = names.inline_chains.items().iter().filter_map(|frame| {
        let reason =
            frame.function.err().filter(|it| !covered.contains(&(frame.object, it.code())))?;
        Some(((frame.object, reason, is_stray_kernel(names, frame)), 0))
    });
    let note = |group: &Unnamed| Note { severity: Severity::Info, ..group.note(binder, names) };
    grouped(names, unnamed.collect()).iter().map(note).collect()
}

fn is_stray_kernel(names: &Names, frame: &SymbolizedFrame) -> bool {
    names.objects[frame.object].kind == ObjectKind::Unknown && frame.mode == Mode::Kernel
}

/// Every boot has some, and few who profile a kernel want their names.
fn firmware(samples: u64) -> Note {
    let message = format!("{} fell in firmware or a boot loader", counted(samples, "sample"));
    Note::info(Reason::NoSymbols.code(), message)
        .samples(samples)
        .fix("to name them, give its ELF file with `--symbols-from FILE`")
}

/// A file that the user named and that did nothing must not go unmentioned.
fn unused_files(binder: &Binder, names: &Names, blamed: FxHashSet<&Path>) -> Vec<Note> {
    let (mut mentioned, mut rejections) = (blamed, FxHashMap::default());
    for Trial { path, outcome, .. } in names.objects.iter().flat_map(|object| &object.trials) {
        match outcome {
            Outcome::Used(source) => {
                mentioned.extend(source.companions.iter().chain([path]).map(PathBuf::as_path))
            }
            Outcome::Spare => _ = mentioned.insert(path),
            Outcome::Rejected { reason, evidence } => {
                rejections.entry(path).or_insert((*reason, evidence));
            }
            Outcome::Missing => {}
        }
    }
    let inventory = &binder.finder.inventory;
    // A file that was never tried shares the verdict on the first of its build.
    let judged = |given: &GivenFile| {
        let path = &given.candidate.given.path;
        let is_tried = mentioned.contains(&**path) || rejections.contains_key(path);
        let stand_in = inventory.stand_in(given).filter(|_| !is_tried);
        stand_in.map_or(path, |it| &it.candidate.given.path).clone()
    };
    let is_unused = |given: &&GivenFile| {
        given.candidate.origin == Origin::Named
            && given.class != Class::LoadAddresses
            && !mentioned.contains(&*judged(given))
    };
    let note = |given: &GivenFile| {
        let path = &given.candidate.given.path;
        let unreadable = given.candidate.file().err().map(|why| (why.reason, why.evidence));
        let rejected = rejections.get(&judged(given));
        let rejected = rejected.map(|&(reason, evidence)| (reason, evidence.clone()));
        let unused = format!("{} was not used: it", path.display());
        let note = match unreadable.or(rejected) {
            Some((reason, evidence)) => {
                Note::warning(reason.code(), format!("{unused} {evidence}"))
                    .fix("leave it out, or give the file that belongs to this recording")
            }
            None => {
                Note::info("unused-symbols", format!("{unused} matches nothing that has samples"))
            }
        };
        Note { unused_file: Some(path.clone()), ..note.samples(0) }
    };
    inventory.all().iter().filter(is_unused).map(note).collect()
}

/// Says which names rest on files that could not be verified.
fn doubts(binder: &Binder, names: &Names, named: &[u64]) -> Vec<Note> {
    let mut notes = Vec::new();
    let (mut unverified, mut resting) = (Interner::default(), 0);
    for (object, &samples) in names.objects.iter().zip(named).filter(|(_, samples)| **samples > 0) {
        let Some((trial, source)) = object.source() else { continue };
        let path = trial.path.display().to_string();
        if source.trust == Trust::Forced {
            let message = format!(
                "{}the names in {} may be wrong: {path} was {}",
                whose(binder, object),
                object.name,
                source.evidence
            );
            notes.push(
                Note::warning("forced-symbols", message)
                    .samples(samples)
                    .fix("run without `--trust-symbols`"),
            );
        } else if source.trust == Trust::Plausible {
            resting += samples;
            unverified.intern(path);
        }
    }
    if let [first, others @ ..] = &unverified.into_values()[..] {
        let (files, verb) = match others {
            [] => (first.clone(), "fits"),
            _ => (format!("{first} and {}", counted(others.len() as u64, "other file")), "fit"),
        };
        let message = format!(
            "the names of {} rest on {files}, which {verb} the recording but no build id verifies",
            counted(resting, "sample")
        );
        notes.push(Note::info("unverified", message).samples(resting));
    }
    notes
}

/// Time in a VMM with no guest samples usually means that they were left out by mistake.
fn missing_guests(
    binder: &Binder,
    names: &Names,
    sampled: &[(&SymbolizedFrame, u64)],
) -> Option<Note> {
    const VMMS: [&str; 8] = [
        "[kvm",
        "qemu-system",
        "qemu-kvm",
        "firecracker",
        "cloud-hypervisor",
        "crosvm",
        "lkvm",
        "kvmtool",
    ];
    let has_guests = binder.recording.machines.iter().any(|machine| machine.role != Role::Host);
    let is_vmm = |name: &str| VMMS.iter().any(|vmm| name.starts_with(vmm));
    let is_in_vmm = |(leaf, _): &(&SymbolizedFrame, u64)| is_vmm(&names.objects[leaf.object].name);
    let fix = "under KVM, record with `perf kvm --host --guest record -a`; an emulated guest's code never shows in its host's recording";
    (!has_guests && sampled.iter().any(is_in_vmm)).then(|| {
        Note::info(
            "no-guest-samples",
            "a virtual machine ran, but no sample was taken inside its guest",
        )
        .fix(fix)
    })
}
