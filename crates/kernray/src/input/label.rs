//! Between a symbol file and the label that it is stored under, in a bundle or a recording.

use std::path::{Component, Path};

use kernray_files::Blob;
use kernray_formats::bundle::Label;
use kernray_model::BuildId;
use kernray_symbols::{Given, Packed, Placement, Scope};

const ANY_MACHINE: &str = "any";

/// `name` is that of what holds the file.
pub fn unpack(name: &str, label: Label, contents: Blob) -> Option<Packed> {
    let Label { path, machine, is_kernel, place, build_id, inode, is_forced, module } = label;
    let inside = Path::new(&path).components().filter(|part| matches!(part, Component::Normal(_)));
    let given = Given {
        path: Path::new(name).components().chain(inside).collect(),
        scope: if machine == ANY_MACHINE { Scope::Any } else { Scope::parse(&machine)? },
        placement: place.as_deref().and_then(Placement::parse),
        is_kernel,
    };
    let build_id = build_id.as_deref().and_then(BuildId::from_hex);
    Some(Packed { given, contents, build_id, inode, is_forced, module })
}

pub fn of(Packed { given, build_id, inode, is_forced, module, .. }: &Packed) -> Label {
    Label {
        path: given.path.to_string_lossy().into(),
        machine: match given.scope {
            Scope::Any => ANY_MACHINE.into(),
            Scope::AnyGuest => "guest".into(),
            Scope::Only(machine) => machine.to_string(),
        },
        is_kernel: given.is_kernel,
        place: given.placement.map(|place| place.to_string()),
        build_id: build_id.map(|id| id.to_string()),
        inode: *inode,
        is_forced: *is_forced,
        module: module.clone(),
    }
}
