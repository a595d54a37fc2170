//! Binds a module whose symbols the recorder read from a guest's memory. Its own file adds lines,
//! inlined functions and code, and is placed by those symbols.

use kernray_model::{FileOffset, Image, ListedFunction, Location, ObjectKind, Outcome, Reason};
use rustc_hash::FxHashMap;

use super::{Module, layout};
use crate::bind::{Binder, Binding, BoundFile, Layout, debug_file, listed};
use crate::fit::{Evidence, Identity};
use crate::rejection::{Rejection, reject};
use crate::search::{Candidate, Origin};

/// `functions` start at offsets in the image.
pub fn bind(binder: &Binder, image: &Image, functions: &[ListedFunction]) -> Binding {
    let (finder, role, id) = (binder.finder, binder.role(image.machine), image.build_id);
    let module = Module::of(image);
    let name = format!("[{}]", module.name);
    let mut binding =
        Binding::new(image.machine, ObjectKind::Module, &name, Vec::new()).of(&name, id);

    let found = finder.module(role, &module.path, id);
    let adds_lines = |it: &&Candidate| binder.needs_dwarf && debug_file::has_dwarf(it);
    let given =
        module.given(binder, role).filter(|it| it.origin == Origin::Named || binder.needs_dwarf);
    let trials = &mut binding.object.trials;
    let try_file = |candidate: &Candidate, trials: &mut _| {
        candidate.try_fit(trials, |_| fit(binder, candidate, image, functions))
    };
    let mut candidates = given.chain(found.iter().filter(adds_lines));
    let own = candidates.find_map(|candidate| try_file(candidate, trials)).or_else(|| {
        try_file(&finder.on_server(id.filter(|_| binder.needs_dwarf), "debuginfo", trials)?, trials)
    });
    match own {
        Some(bound) => binding.set_file(bound),
        None => listed::bind_from_memory(&mut binding, listed::as_file(&name, functions)),
    }
    binding
}

fn fit(
    binder: &Binder,
    candidate: &Candidate,
    image: &Image,
    functions: &[ListedFunction],
) -> Result<(BoundFile, Outcome), Rejection> {
    let (arch, start) = (binder.recording.machines[image.machine].arch, image.range.start);
    let verdict =
        Identity { arch, build_id: image.build_id, ..Identity::default() }.check(candidate)?;
    let file = candidate.file()?;
    let address = |it: &ListedFunction| Some(start.0.wrapping_add(it.start));
    let mut listed: FxHashMap<_, _> =
        functions.iter().map(|it| (it.name.as_bytes(), address(it))).collect();
    // Only some functions are listed, so only the file shows which names several have.
    let mut counts = FxHashMap::<_, u32>::default();
    file.table().functions().for_each(|(_, name, _)| *counts.entry(name).or_default() += 1);
    listed.retain(|name, _| counts.get(name) == Some(&1));

    let sections = layout::place_by(file, &Module::of(image), None, &listed, &[])?;
    let bound = BoundFile { base: start, ..BoundFile::new(file, Layout::Sections(sections)) };
    let agrees = |function: &ListedFunction| {
        let at = Location::Absolute(start + FileOffset(function.start));
        let hit = bound.link(at).and_then(|address| bound.find(address));
        hit.is_some_and(|hit| hit.names().contains(&function.name.as_bytes()))
    };
    if !functions.iter().all(agrees) {
        let evidence = "does not have its functions where they lay in the guest's memory";
        return reject(Reason::WrongBuild, evidence);
    }
    let verdict = verdict.with([Evidence::hints("its functions lie as in the guest's memory")])?;
    Ok((bound, verdict.outcome(file, None, &[])))
}
