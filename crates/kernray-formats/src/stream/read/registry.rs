//! Lists the machines and images of all boots, each once.

use std::ops::Range;

use kernray_model::{
    Arch, BuildId, FileOffset, Image, ImageId, ImageKind, LinkAddress, ListedFunction, Machine,
    MachineId, Mapping, ObjectKind, Recording, Role, RuntimeAddress, Shift,
};
use rustc_hash::FxHashMap;

use super::announcement::Mapped;

pub struct Registry<'a> {
    recording: &'a mut Recording,
    machines: FxHashMap<MachineKey, (MachineId, ImageId)>,
    images: FxHashMap<ImageKey, ImageId>,
}

#[derive(PartialEq, Eq, Hash)]
struct MachineKey {
    role: Role,
    arch: Option<Arch>,
    build_id: Option<BuildId>,
    /// `None` for a boot that says nothing of its kernel, and is taken for the first of its build.
    load: Option<(ImageKind, Range<RuntimeAddress>)>,
    /// With no build id, only its name tells one kernel from another.
    name: Option<String>,
}

#[derive(PartialEq, Eq, Hash)]
struct ImageKey {
    machine: MachineId,
    kind: Option<ObjectKind>,
    path: String,
    build_id: Option<BuildId>,
    linked_at: Option<LinkAddress>,
    size: u64,
    /// Memory that no file backs is each process's own.
    pid: Option<i32>,
}

impl<'a> Registry<'a> {
    pub fn new(recording: &'a mut Recording) -> Self {
        Self { recording, machines: FxHashMap::default(), images: FxHashMap::default() }
    }

    /// Boots of one kernel at one address share a machine; any other needs symbols of its own.
    pub fn machine(&mut self, machine: Machine, kernel: Image) -> (MachineId, ImageId) {
        let Recording { machines, images, .. } = self.recording;
        let Image { build_id, ref path, ref kind, ref range, .. } = kernel;
        let any =
            MachineKey { role: machine.role, arch: machine.arch, build_id, load: None, name: None };
        let load = Some((kind.clone(), range.clone()));
        let exact = MachineKey { load, name: build_id.is_none().then(|| path.clone()), ..any };
        let is_described =
            !path.is_empty() || matches!(kind, ImageKind::Announced { shift: Some(_), .. });
        if let Some(&known) = self.machines.get(if is_described { &exact } else { &any }) {
            return known;
        }
        let ids = (machines.len().into(), images.len().into());
        machines.push(machine);
        images.push(Image { machine: ids.0, ..kernel });
        self.machines.entry(any).or_insert(ids);
        self.machines.insert(exact, ids);
        ids
    }

    /// One that is loaded again, anywhere, is the same image.
    pub fn image(&mut self, image: Image) -> ImageId {
        let (kind, shift) = match image.kind {
            ImageKind::Announced { kind, shift } => (Some(kind), shift),
            ImageKind::Floating { shift } => (None, shift),
            _ => (None, None),
        };
        // A file is the same whichever part of it is mapped.
        let (pid, size) = match image.kind {
            ImageKind::Anonymous { pid, .. } => (Some(pid), 0),
            ImageKind::Program { .. } | ImageKind::Vdso => (None, u64::MAX),
            _ => (None, image.range.end.0 - image.range.start.0),
        };
        // Generated code is known by its run-time addresses.
        let (path, shift) = match &image.kind {
            ImageKind::Generated { function } => (function, Some(Shift::NONE)),
            _ => (&image.path, shift),
        };
        let key = ImageKey {
            machine: image.machine,
            kind,
            path: path.clone(),
            build_id: image.build_id,
            linked_at: shift.map(|shift| shift.undo(image.range.start)),
            size,
            pid,
        };
        let images = &mut self.recording.images;
        *self.images.entry(key).or_insert_with(|| {
            images.push(image);
            (images.len() - 1).into()
        })
    }

    pub fn list_functions(&mut self, image: ImageId, functions: Vec<ListedFunction>) {
        self.recording.seen_functions.entry(image).or_default().extend(functions);
    }

    pub fn mapped(&mut self, image: Image, mapped: Option<Mapped>) -> ImageId {
        let (range, image) = (image.range.clone(), self.image(image));
        let (pid, offset) =
            mapped.map_or((None, Some(FileOffset(0))), |it| (Some(it.pid), it.offset));
        self.recording.mappings.push(Mapping { image, pid, range, offset });
        image
    }
}
