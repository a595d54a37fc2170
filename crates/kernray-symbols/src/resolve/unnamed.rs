//! Says why a group of samples has no names.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use kernray_model::words::counted;
use kernray_model::{Names, Note, Object, ObjectId, ObjectKind, Reason, Severity, Trial};
use rustc_hash::FxHashMap;

use super::fixes;
use crate::bind::Binder;

/// Samples that lack their names for one reason, and that one fix would mend.
pub struct Unnamed<'a> {
    /// One object, or several modules of one machine.
    pub objects: Vec<&'a Object>,
    ids: Vec<ObjectId>,
    pub reason: Reason,
    /// They were taken in kernel mode, in no known object.
    pub is_stray_kernel: bool,
    samples: u64,
}

pub fn grouped(
    names: &Names,
    unnamed: BTreeMap<(ObjectId, Reason, bool), u64>,
) -> Vec<Unnamed<'_>> {
    let mut heaviest_first: Vec<_> = unnamed.into_iter().collect();
    heaviest_first.sort_by_key(|&(_, samples)| Reverse(samples));
    let (mut groups, mut shared) = (Vec::new(), FxHashMap::default());
    for ((id, reason, is_stray_kernel), samples) in heaviest_first {
        let object = &names.objects[id];
        let is_shared = object.kind == ObjectKind::Module
            && matches!(reason, Reason::NoSymbols | Reason::WrongBoot);
        let next = groups.len();
        let index = match is_shared {
            true => *shared.entry((object.machine, reason)).or_insert(next),
            false => next,
        };
        if index == next {
            let (objects, ids) = Default::default();
            groups.push(Unnamed { objects, ids, reason, is_stray_kernel, samples: 0 });
        }
        let group = &mut groups[index];
        group.objects.push(object);
        group.ids.push(id);
        group.samples += samples;
    }
    groups
}

impl<'a> Unnamed<'a> {
    /// The file that was rejected for this reason, and the evidence.
    pub fn rejected_file(&self) -> Option<(&'a Path, &'a str)> {
        let rejection = |trial: &'a Trial| {
            let (_, evidence) = trial.rejection().filter(|it| it.0 == self.reason)?;
            Some((&*trial.path, evidence))
        };
        self.objects[0]
            .trials
            .iter()
            .find_map(rejection)
            .filter(|_| self.reason != Reason::NoSymbols)
    }

    pub fn note(&self, binder: &Binder, names: &Names) -> Note {
        let object = self.objects[0];
        let source =
            object.source().map(|(trial, _)| trial.path.display().to_string()).unwrap_or_default();
        let cause = match (self.rejected_file(), self.reason, object.kind) {
            (Some((path, evidence)), ..) => format!("{} {evidence}", path.display()),
            (_, Reason::Unmapped, _) => "the recording has no map at their addresses".into(),
            (_, Reason::Ambiguous, _) => {
                "several of the given programs lie at their addresses".into()
            }
            (_, Reason::WrongBoot, _) => {
                "the kallsyms is of another boot, so it cannot name modules".into()
            }
            (_, Reason::ModuleChanged, _) => {
                "one module took another's place faster than the recorder could follow".into()
            }
            (_, Reason::Stripped, _) => {
                format!("{source} is stripped, and no debug file was found")
            }
            (_, Reason::OutsideSymbols, ObjectKind::Unknown) => {
                "no module in the kallsyms lies there".into()
            }
            (_, Reason::OutsideSymbols, _) => {
                format!("they lie between or beyond the functions of {source}")
            }
            _ => "no symbols were found".into(),
        };
        let place = match (object.kind, &self.objects[1..]) {
            (ObjectKind::Unknown, _) if self.is_stray_kernel => "outside the kernel's image".into(),
            (ObjectKind::Unknown, _) => "outside any known program".into(),
            (ObjectKind::Kernel, _) => "in the kernel".into(),
            (ObjectKind::Module, []) => format!("in {}", object.name),
            (ObjectKind::Module, others) => {
                format!("in {} and {}", object.name, counted(others.len() as u64, "other module"))
            }
            (ObjectKind::Generated, _) if object.name == "[anon]" => {
                "in code that was made at run time".into()
            }
            _ => format!("in {}", object.path),
        };
        let verb = if self.samples == 1 { "has" } else { "have" };
        let subject =
            if self.samples == 0 { "frames".into() } else { counted(self.samples, "sample") };
        let message = format!("{}{subject} {place} {verb} no name: {cause}", whose(binder, object));
        // A few strays are normal: stubs, padding, and interrupts that came a little late.
        let is_stray = matches!(self.reason, Reason::Unmapped | Reason::OutsideSymbols)
            && 100 * self.samples < binder.recording.records;
        let severity = if is_stray { Severity::Info } else { Severity::Warning };
        Note { severity, objects: self.ids.clone(), ..Note::info(self.reason.code(), message) }
            .samples(self.samples)
            .fix(fixes::fix(binder, names, self))
    }
}

/// With one machine there is no need to say which.
pub fn whose(binder: &Binder, object: &Object) -> String {
    if binder.recording.machines.len() > 1 {
        format!("{}: ", binder.role(object.machine))
    } else {
        String::new()
    }
}
