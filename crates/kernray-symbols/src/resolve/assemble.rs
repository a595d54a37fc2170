//! Joins the objects' results into one [`Names`].

use std::path::PathBuf;

use kernray_model::{
    Function, FunctionId, MachineId, Names, Object, ObjectId, ObjectKind, Outcome, Reason,
    Recording,
};
use rustc_hash::FxHashMap;

use super::naming::{Named, is_interrupt_entry};

pub fn assemble(recording: &Recording, all: Vec<Named>) -> Names {
    let users = users_of_files(&all);
    let mut names = Names::default();
    // Each frame's sites, as an index of `lists` and one within that.
    let mut places = vec![(0, 0); recording.frames.len()];
    let mut lists = Vec::new();
    let mut if_interrupted = FxHashMap::default();
    let mut shared = FxHashMap::default();
    for Named { object, functions, frames, in_doubt, mut sites, is_lacking, notes } in all {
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
        for site in sites.items_mut() {
            let function = site.function.map(|local| FunctionId::from(first + local.index()));
            (site.object, site.function) = (id, if is_lacking { Err(reason) } else { function });
        }
        let mut own = (0..).map(|list: u32| (lists.len() as u32, list));
        frames.iter().zip(own.by_ref()).for_each(|(frame, place)| places[frame.index()] = place);
        if_interrupted.extend(in_doubt.into_iter().zip(own));
        lists.push(sites);
        names.notes.extend(notes);
    }
    let sites_at = |(named, list): (u32, u32)| lists[named as usize].get(list as usize);

    let mut in_doubt = vec![false; places.len()];
    if_interrupted.keys().for_each(|frame| in_doubt[frame.index()] = true);
    let pairs = recording.stacks.iter().flat_map(|stack| stack.windows(2));
    for pair in pairs.filter(|pair| in_doubt[pair[1].index()]) {
        let callee = sites_at(places[pair[0].index()]).last().and_then(|site| site.function.ok());
        if callee.is_some_and(|callee| is_interrupt_entry(&names.functions[callee].name))
            && let Some(interrupted) = if_interrupted.remove(&pair[1])
        {
            places[pair[1].index()] = interrupted;
        }
    }
    names.sites = places.into_iter().map(|place| sites_at(place).iter().cloned()).collect();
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
