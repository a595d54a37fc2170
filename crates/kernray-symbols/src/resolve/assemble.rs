//! Joins the objects' results into one [`Names`].

use std::path::PathBuf;

use kernray_model::{
    Frame, Function, FunctionId, MachineId, Names, Object, ObjectId, ObjectKind, Outcome, Reason,
    Recording, Site,
};
use rustc_hash::FxHashMap;

use super::naming::{Named, is_interrupt_entry, site};

pub fn assemble(recording: &Recording, all: Vec<Named>) -> Names {
    let users = users_of_files(&all);
    let mut names = Names::default();
    let mut sites: Vec<Vec<Site>> = vec![Vec::new(); recording.frames.len()];
    let mut if_interrupted = FxHashMap::default();
    let mut shared = FxHashMap::default();
    for Named { object, functions, frames, notes } in all {
        let reason = reason_for_lacking(&object, &users);
        // BPF programs, for one, come one by one and are shown as one object.
        let next = ObjectId::from(names.objects.len());
        let is_shared = object.kind == ObjectKind::Unknown
            || object.path.starts_with('[') && object.kind == ObjectKind::Generated;
        let id = if is_shared {
            *shared.entry((object.machine, object.path.clone())).or_insert(next)
        } else {
            next
        };
        if id == next {
            names.objects.push(object);
        } else if names.objects[id].trials.is_empty() {
            names.objects[id].trials = object.trials;
        }

        let first = names.functions.len();
        names
            .functions
            .extend(functions.into_iter().map(|function| Function { object: id, ..function }));
        let renumber = |site: &mut Site| {
            (site.object, site.function) =
                (id, site.function.map(|local| FunctionId::from(first + local.index())));
        };
        for mut frame in frames {
            if frame.sites.is_empty() {
                frame.sites.push(site(
                    &Frame { mode: frame.mode, ..recording.frames[frame.id] },
                    Err(reason),
                    0,
                ));
            }
            frame.sites.iter_mut().chain(&mut frame.if_interrupted).for_each(renumber);
            sites[frame.id.index()] = frame.sites;
            if !frame.if_interrupted.is_empty() {
                if_interrupted.insert(frame.id, frame.if_interrupted);
            }
        }
        names.notes.extend(notes);
    }

    let mut in_doubt = vec![false; sites.len()];
    if_interrupted.keys().for_each(|frame| in_doubt[frame.index()] = true);
    for pair in recording
        .stacks
        .iter()
        .flat_map(|stack| stack.windows(2))
        .filter(|pair| in_doubt[pair[1].index()])
    {
        let callee = sites[pair[0].index()].last().and_then(|site| site.function.ok());
        if callee.is_some_and(|callee| is_interrupt_entry(&names.functions[callee].name))
            && let Some(interrupted) = if_interrupted.remove(&pair[1])
        {
            sites[pair[1].index()] = interrupted;
        }
    }
    names.sites = sites.into_iter().collect();
    names
}

/// The machines that each file gave names to.
fn users_of_files(all: &[Named]) -> FxHashMap<PathBuf, Vec<MachineId>> {
    let mut users = FxHashMap::<_, Vec<_>>::default();
    for Named { object, .. } in all {
        if let Some((trial, _)) = object.source() {
            users.entry(trial.path.clone()).or_default().push(object.machine);
        }
    }
    users
}

/// The first thing that was wrong with a file. That another machine's file does not fit is no news.
fn reason_for_lacking(object: &Object, users: &FxHashMap<PathBuf, Vec<MachineId>>) -> Reason {
    let is_anothers =
        |path| users.get(path).is_some_and(|machines| !machines.contains(&object.machine));
    let reasons =
        object.trials.iter().filter(|trial| !is_anothers(&trial.path)).filter_map(|trial| {
            match trial.outcome {
                Outcome::Rejected { reason, .. } if reason != Reason::NoSymbols => Some(reason),
                _ => None,
            }
        });
    reasons.into_iter().next().unwrap_or(Reason::NoSymbols)
}
