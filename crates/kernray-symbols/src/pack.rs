//! Gathers the files that gave a profile its names, so that they can travel with it.

use std::collections::hash_map::Entry;
use std::io;
use std::path::Path;

use kernray_files::Blob;
use kernray_model::{Interner, Object, ObjectKind, Recording, Role, Source, Trust};
use rustc_hash::FxHashMap;

use crate::bind::Bindings;
use crate::file::pe;
use crate::search::{Given, Packed, Placement, Scope, Search, inode, own_vdso, without_root};

/// `bindings` must have outlived naming. A file comes once for each machine that
/// it serves, and no two different files have one path.
pub fn pack(recording: &Recording, bindings: &Bindings) -> io::Result<Vec<Packed>> {
    let (mut opener, objects) = (Opener::new(&bindings.finder.search), bindings.objects());
    let (mut packed, mut sources) = (Vec::new(), Interner::default());
    for object in &objects {
        // Generated code that the recording names itself needs no file.
        let Some((trial, source)) = object.source().filter(|(_, it)| it.kind != "recording") else {
            continue;
        };
        let owner = owner(recording, object);
        for path in [&trial.path].into_iter().chain(&source.companions) {
            let index = sources.intern((path, owner));
            if index == packed.len() {
                let named = |error| io::Error::other(format!("{}: {error}", path.display()));
                packed.push(opener.open(path, owner).map_err(named)?);
            }
            if *path == trial.path {
                let is_announced = recording.is_target(object.machine);
                describe(&mut packed[index], path, object, source, is_announced);
            }
        }
    }
    let mut namesakes = FxHashMap::<_, Interner<_>>::default();
    for (Packed { given, .. }, (source, _)) in packed.iter_mut().zip(sources.into_values()) {
        let path = without_root(&given.path);
        if let earlier @ 1.. = namesakes.entry(path.clone()).or_default().intern(source) {
            given.path = Path::new(&format!("other-{earlier}")).join(path);
        }
    }
    Ok(packed)
}

/// A guest that runs its VMM's code takes that from the host's files.
fn owner(recording: &Recording, object: &Object) -> Role {
    match recording.machines[object.machine].role {
        role if recording.is_target(object.machine) => role,
        Role::Guest(_) if object.kind == ObjectKind::Program && object.path.starts_with('/') => {
            Role::Host
        }
        role => role,
    }
}

/// Keeps what was learnt from where the file lay, which is lost on another machine.
fn describe(file: &mut Packed, path: &Path, object: &Object, source: &Source, is_announced: bool) {
    let is_verified = source.trust == Trust::Verified;
    file.is_forced |= source.trust == Trust::Forced;
    match object.kind {
        ObjectKind::Kernel => {
            file.given.is_kernel = true;
            // A file from the cache has lost its name.
            if !object.name.starts_with('[') {
                file.given.path.set_file_name(&object.name);
            }
            file.build_id = object.build_id.filter(|_| is_verified);
        }
        _ if is_announced => {
            file.given.path = object.path.clone().into();
            file.build_id = object.build_id.filter(|_| is_verified);
        }
        ObjectKind::Program | ObjectKind::Generated if object.path.starts_with('/') => {
            file.given.path = object.path.clone().into();
            // With no build id, nothing but its inode can have verified it.
            if is_verified && object.build_id.is_none() {
                file.inode = file.inode.or_else(|| inode(&path.metadata().ok()?));
            }
        }
        _ => {}
    }
}

struct Opener<'a> {
    search: &'a Search,
    /// One file may lie elsewhere on each machine.
    placements: FxHashMap<(&'a Path, Scope), Option<Placement>>,
    opened: FxHashMap<&'a Path, (Blob, Option<u64>)>,
}

impl<'a> Opener<'a> {
    fn new(search: &'a Search) -> Self {
        let packed = || search.packed.iter().rev();
        let given = packed().map(|file| &file.given).chain(search.given.iter().rev());
        Self {
            search,
            placements: given.map(|it| ((&*it.path, it.scope), it.placement)).collect(),
            opened: packed().map(|it| (&*it.given.path, (it.contents.clone(), it.inode))).collect(),
        }
    }

    fn open(&mut self, path: &'a Path, owner: Role) -> io::Result<Packed> {
        let here = self.search.this_machine.as_deref().filter(|_| path == Path::new("[vdso]"));
        let read = || {
            here.and_then(own_vdso).map_or_else(
                || io::Result::Ok(pe::as_elf(path, Blob::open_regular(path)?)?),
                |it| Ok(Blob::Memory(it)),
            )
        };
        let (contents, inode) = match self.opened.entry(path) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert((read()?, None)).clone(),
        };
        let placement = Scope::all_with(owner).find_map(|it| *self.placements.get(&(path, it))?);
        let given = Given { placement, ..Given::new(path.into(), Scope::Only(owner)) };
        Ok(Packed { inode, ..Packed::new(given, contents) })
    }
}
