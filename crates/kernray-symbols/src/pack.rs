//! Gathers the files that gave a profile its names, so that they can travel with it.

use std::io;
use std::path::{Path, PathBuf};

use kernray_files::Blob;
use kernray_model::{Object, ObjectKind, Profile, Role, Source, Trust};

use crate::search::this_machine::ThisMachine;
use crate::search::{Given, Packed, Scope, Search};

/// `search` is the one that the profile was resolved with.
pub fn pack(profile: &Profile, search: &Search) -> io::Result<Vec<Packed>> {
    let mut packed: Vec<(PathBuf, Packed)> = Vec::new();
    for object in &profile.names.objects {
        // Generated code that the recording names itself needs no file.
        let Some((trial, source)) =
            object.source().filter(|(_, source)| source.kind != "recording")
        else {
            continue;
        };
        let scope = Scope::Only(owner(profile, object));
        let companions = source.companions.iter().map(|path| (path, false));
        for (path, is_main) in std::iter::once((&trial.path, true)).chain(companions) {
            let is_same =
                |(known, file): &(PathBuf, Packed)| known == path && file.given.scope == scope;
            let index = packed.iter().position(is_same).unwrap_or(packed.len());
            if index == packed.len() {
                let given = search.given.iter().chain(search.packed.iter().map(|file| &file.given));
                let placement = given
                    .into_iter()
                    .find(|given| given.path == *path)
                    .and_then(|given| given.placement);
                let given = Given { placement, ..Given::new(path.clone(), scope) };
                let contents = open(path, profile, search)
                    .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
                packed.push((
                    path.clone(),
                    Packed { given, contents, build_id: None, is_forced: false, module: None },
                ));
            }
            if is_main {
                describe(&mut packed[index].1, object, source);
            }
        }
    }
    Ok(packed.into_iter().map(|(_, file)| file).collect())
}

/// A guest that runs its VMM's code takes that from the host's files.
fn owner(profile: &Profile, object: &Object) -> Role {
    match profile.recording.machines[object.machine].role {
        Role::Guest(_) if object.kind == ObjectKind::Program && object.path.starts_with('/') => {
            Role::Host
        }
        role => role,
    }
}

/// Keeps what was learnt from where the file lay, which is lost on another machine.
fn describe(file: &mut Packed, object: &Object, source: &Source) {
    file.is_forced |= source.trust == Trust::Forced;
    match object.kind {
        ObjectKind::Kernel => {
            file.given.is_kernel = true;
            // A file from the cache has lost its name.
            if !object.name.starts_with('[') {
                file.given.path.set_file_name(&object.name);
            }
            file.build_id = object.build_id.filter(|_| source.trust == Trust::Verified);
        }
        _ if file.given.scope == Scope::Only(Role::Target) => {
            file.given.path = object.path.clone().into();
            file.build_id = object.build_id.filter(|_| source.trust == Trust::Verified);
        }
        ObjectKind::Program | ObjectKind::Generated if object.path.starts_with('/') => {
            file.given.path = object.path.clone().into()
        }
        _ => {}
    }
}

fn open(path: &Path, profile: &Profile, search: &Search) -> io::Result<Blob> {
    if let Some(file) = search.packed.iter().find(|file| file.given.path == path) {
        return Ok(file.contents.clone());
    }
    let vdso = || ThisMachine::compare(search.this_machine.as_ref()?, &profile.recording).vdso();
    match (path == Path::new("[vdso]")).then(vdso).flatten() {
        Some(image) => Ok(Blob::Memory(image)),
        None => Blob::open_regular(path),
    }
}
