//! Joins the objects' results into one [`Names`].

use std::path::PathBuf;

use kernray_model::{
    FrameId, Function, FunctionId, MachineId, Names, Object, ObjectId, ObjectKind, Reason,
    Recording, ResolvedFrame,
};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::naming::Named;
use crate::os::linux::is_interrupt_entry;

pub fn assemble(recording: &Recording, all: Vec<Named>) -> Names {
    let users = users_of_files(&all);
    let mut names = Names::default();
    names.frames.resize(recording.frames.len(), ResolvedFrame::default());
    let mut if_interrupted = FxHashMap::default();
    let mut shared = FxHashMap::default();
    for Named { object, functions, frames, at_entry, mut chains, is_lacking, notes } in all {
        let reason = reason_for_lacking(&object, &users);
        // BPF programs, for one, come one by one and are shown as one object.
        let next = ObjectId::from(names.objects.len());
        let is_shared = object.kind == ObjectKind::Unknown
            || object.path.starts_with('[') && object.kind == ObjectKind::Generated;
        let key = is_shared.then(|| (object.machine, object.path.clone()));
        let id = key.map_or(next, |key| *shared.entry(key).or_insert(next));
        if id == next {
            names.objects.push(object);
        } else if names.objects[id].trials.is_empty() {
            names.objects[id].trials = object.trials;
        }

        let first = names.functions.len();
        names.functions.extend(functions.into_iter().map(|it| Function { object: id, ..it }));
        for symbolized in chains.list.items_mut() {
            let function = symbolized.function.map(|local| FunctionId::from(first + local.index()));
            (symbolized.object, symbolized.function) =
                (id, if is_lacking { Err(reason) } else { function });
        }
        let first = names.inline_chains.len();
        chains.list.iter().for_each(|chain| _ = names.inline_chains.push(chain.iter().cloned()));
        let renumber =
            |it: ResolvedFrame| ResolvedFrame { chain: (first + it.chain.index()).into(), ..it };
        let mut resolved = chains.frames.into_iter().map(renumber);
        frames.iter().zip(resolved.by_ref()).for_each(|(id, it)| names.frames[id.index()] = it);
        if_interrupted.extend(at_entry.into_iter().zip(resolved));
        names.notes.extend(notes);
    }
    for frame in interrupted(recording, &names, if_interrupted.keys().copied()) {
        names.frames[frame.index()] = if_interrupted[&frame];
    }
    names
}

/// Those of the frames `at_entry` that stand after an interrupt's entry in some stack.
fn interrupted(
    recording: &Recording,
    names: &Names,
    at_entry: impl ExactSizeIterator<Item = FrameId>,
) -> Vec<FrameId> {
    if at_entry.len() == 0 {
        return Vec::new();
    }
    let mut is_at_entry = vec![false; recording.frames.len()];
    at_entry.for_each(|frame| is_at_entry[frame.index()] = true);
    let if_interrupted = |callee: FrameId, caller: FrameId| {
        let callee = is_at_entry[caller.index()].then(|| names.symbolized(callee).last())??;
        is_interrupt_entry(&names.functions[callee.function.ok()?].name).then_some(caller)
    };
    let starts_at_entry = |all: &[FrameId]| all.first().is_some_and(|it| is_at_entry[it.index()]);
    let callers_at_entry: Vec<_> = recording.callers.iter().map(starts_at_entry).collect();
    let stacks = recording.samples.par_iter().map(|sample| sample.stack);
    let stacks = stacks.filter(|stack| callers_at_entry[stack.callers.index()]);
    let by_leaves =
        stacks.filter_map(|it| if_interrupted(it.leaf, *recording.callers(it).first()?));
    let pairs = recording.callers.iter().flat_map(|callers| callers.windows(2));
    let mut found: Vec<_> = pairs.filter_map(|pair| if_interrupted(pair[0], pair[1])).collect();
    found.par_extend(by_leaves);
    found
}

/// The machines that each file gave names to.
fn users_of_files(all: &[Named]) -> FxHashMap<PathBuf, FxHashSet<MachineId>> {
    let mut users = FxHashMap::<_, FxHashSet<_>>::default();
    for Named { object, .. } in all {
        if let Some((trial, _)) = object.source() {
            users.entry(trial.path.clone()).or_default().insert(object.machine);
        }
    }
    users
}

/// The first thing that was wrong with a file. That another machine's file does not fit is no news.
fn reason_for_lacking(object: &Object, users: &FxHashMap<PathBuf, FxHashSet<MachineId>>) -> Reason {
    let is_anothers =
        |path| users.get(path).is_some_and(|machines| !machines.contains(&object.machine));
    let mut own = object.trials.iter().filter(|trial| !is_anothers(&trial.path));
    let reason =
        own.find_map(|trial| Some(trial.rejection()?.0).filter(|&it| it != Reason::NoSymbols));
    reason.unwrap_or(Reason::NoSymbols)
}
