//! Code that was made at run time: by the kernel, which says so in the recording, or by a JIT
//! compiler, which may leave a map file.

use std::fs;
use std::time::Duration;

use kernray_model::{Image, ImageKind, MachineId, ObjectKind, Reason, Role, Shift, Trial};

use super::{Binder, Binding, BoundFile, Layout, Symbols};
use crate::fit::{Evidence, Verdict};
use crate::rejection::{Rejection, reject};
use crate::search::{Candidate, Class, GivenFile, Key, Origin};

/// perf may go on writing for this long after its last sample.
const SLACK: Duration = Duration::from_secs(60);

pub fn bind(binder: &Binder, machine: MachineId, image: &Image) -> Binding {
    let mut binding = Binding::new(machine, ObjectKind::Generated, &image.path, Vec::new());
    match &image.kind {
        ImageKind::Generated { function } => {
            binding
                .object
                .trials
                .push(Trial::of_recording("each function was named as it was recorded"));
            binding.symbols =
                Symbols::Function { name: function.clone(), start: image.range.start };
        }
        &ImageKind::Anonymous { pid, born } => bind_perf_map(binder, pid, born, &mut binding),
        _ => {}
    }
    binding
}

fn bind_perf_map(binder: &Binder, pid: i32, born: u64, binding: &mut Binding) {
    binding.object.path = format!("/tmp/perf-{pid}.map");
    let keys = [Some(pid), None].map(|pid| Key::Class(Class::PerfMap(pid)));
    let is_its = |given: &&GivenFile| {
        given.class == Class::PerfMap(Some(pid)) || given.candidate.origin == Origin::Named
    };
    let given = binder.finder.inventory.find(Role::Host, keys).into_iter().filter(is_its);
    let found = binder.finder.perf_map(pid);
    let bound = given.map(|given| &*given.candidate).chain(&found).find_map(|candidate| {
        candidate.try_fit(&mut binding.object.trials, |_| {
            let verdict =
                check(binder, candidate, born).or_else(|why| Verdict::forcing(candidate, why))?;
            let file = candidate.file()?;
            Ok((
                BoundFile::new(file, Layout::Shifted(Shift::NONE)),
                verdict.outcome(file, None, &[]),
            ))
        })
    });
    if let Some(bound) = bound {
        binding.set_file(bound);
    }
}

/// Process ids come round again and /tmp is seldom cleaned, so the file's times must fit too.
fn check(binder: &Binder, candidate: &Candidate, born: u64) -> Result<Verdict, Rejection> {
    if candidate.origin != Origin::ThisMachine {
        return Verdict::of([Evidence::hints("it was given for this process")]);
    }
    if !binder.finder.made_here() {
        return reject(Reason::NoSymbols, "is this machine's, and the recording is another's");
    }
    let (header, metadata) = (&binder.recording.header, fs::metadata(&candidate.given.path)?);
    // The samples' clock starts at boot, which is the earliest that a process can have begun.
    let age =
        header.span.as_ref().map(|span| Duration::from_nanos(span.end().saturating_sub(born)));
    let began = header.written.zip(age).and_then(|(written, age)| written.checked_sub(age + SLACK));
    if metadata.modified().ok().zip(began).is_some_and(|(modified, began)| modified < began) {
        return reject(Reason::WrongBuild, "was left by an earlier process with the same id");
    }
    let times = metadata.created().ok().zip(header.written);
    if times.is_some_and(|(created, written)| created > written + SLACK) {
        let evidence = "was made after the recording, by a later process with the same id";
        return reject(Reason::WrongBuild, evidence);
    }
    Verdict::of([Evidence::hints("it was written on this machine while the process lived")])
}
