//! Code that was made at run time: by the kernel, which says so in the recording, or by a JIT
//! compiler, which may leave a map file.

use std::fs;
use std::time::Duration;

use kernray_model::{
    FrameId, Image, ImageKind, MachineId, ObjectKind, Outcome, Reason, Role, Shift, Source, Trial,
    Trust,
};

use super::Context;
use super::claim::{Claim, Layout, Placed, Symbols};
use crate::fit::Verdict;
use crate::rejection::{Rejection, reject};
use crate::search::candidate::{Candidate, Origin};
use crate::search::clue::{Class, Clue};
use crate::search::inventory::Entry;

/// perf may go on writing for this long after its last sample.
const SLACK: Duration = Duration::from_secs(60);

pub fn claim(context: &Context, machine: MachineId, image: &Image, frames: Vec<FrameId>) -> Claim {
    let mut claim = Claim::new(machine, ObjectKind::Generated, &image.path, frames);
    match &image.kind {
        ImageKind::Generated { function } => {
            let source = Source {
                kind: "recording",
                trust: Trust::Verified,
                evidence: "the kernel named each function when it made it".into(),
                shift: None,
                companions: Vec::new(),
            };
            claim.object.trials.push(Trial {
                path: "the recording".into(),
                given: false,
                outcome: Outcome::Used(source),
            });
            claim.symbols = Symbols::Function { name: function.clone(), start: image.range.start };
        }
        &ImageKind::Anonymous { pid, born } => take_perf_map(context, pid, born, &mut claim),
        _ => {}
    }
    claim
}

fn take_perf_map(context: &Context, pid: i32, born: u64, claim: &mut Claim) {
    claim.object.path = format!("/tmp/perf-{pid}.map");
    let clues = [Some(pid), None].map(|pid| Clue::Class(Class::PerfMap(pid)));
    let is_its = |entry: &&Entry| {
        entry.class == Class::PerfMap(Some(pid)) || entry.candidate.origin == Origin::Named
    };
    let given = context.places.inventory.find(Role::Host, clues).into_iter().filter(is_its);
    let found = context.places.perf_map(pid);
    let placed = given.map(|entry| &*entry.candidate).chain(&found).find_map(|candidate| {
        candidate.try_out(&mut claim.object.trials, |_| {
            let verdict = check(context, candidate, born)
                .or_else(|why| Verdict::overruling(candidate, why))?;
            let file = candidate.file()?;
            Ok((Placed::new(file, Layout::Shifted(Shift::NONE)), verdict.outcome(file, None, &[])))
        })
    });
    if let Some(placed) = placed {
        claim.take(placed);
    }
}

/// Process ids come round again and /tmp is seldom cleaned, so the file's times must fit too.
fn check(context: &Context, candidate: &Candidate, born: u64) -> Result<Verdict, Rejection> {
    if candidate.origin != Origin::ThisMachine {
        return Ok(Verdict::plausible("it was given for this process"));
    }
    if !context.places.made_here() {
        return reject(Reason::NoSymbols, "is this machine's, and the recording is another's");
    }
    let (header, metadata) = (&context.recording.header, fs::metadata(&candidate.given.path)?);
    // The samples' clock starts at boot, which is the earliest that a process can have begun.
    let age =
        header.span.as_ref().map(|span| Duration::from_nanos(span.end().saturating_sub(born)));
    let began = header.written.zip(age).and_then(|(written, age)| written.checked_sub(age + SLACK));
    if metadata.modified().ok().zip(began).is_some_and(|(modified, began)| modified < began) {
        return reject(Reason::WrongBuild, "was left by an earlier process with the same id");
    }
    if metadata
        .created()
        .ok()
        .zip(header.written)
        .is_some_and(|(created, written)| created > written + SLACK)
    {
        return reject(
            Reason::WrongBuild,
            "was made after the recording, by a later process with the same id",
        );
    }
    Ok(Verdict::plausible("it was written on this machine while the process lived"))
}
