//! A load or map record, in the model's types.

use std::ops::Range;

use kernray_model::{
    BuildId, FileOffset, Image, ImageId, ImageKind, Location, MachineId, ObjectKind,
    RuntimeAddress, Shift,
};

use crate::perf::images::is_anonymous;
use crate::stream::{build_id_of, wire};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Announcement {
    pub kind: wire::ImageKind,
    pub id: Option<BuildId>,
    pub name: String,
    pub start: RuntimeAddress,
    /// 0 if unknown.
    pub size: u64,
    pub shift: Option<Shift>,
    /// `None` for a load, which is of a whole image.
    pub mapped: Option<Mapped>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mapped {
    pub pid: i32,
    /// `None` in memory that no file backs.
    pub offset: Option<FileOffset>,
}

impl Announcement {
    pub fn of(&wire::Load { kind, identity, name, start, size, shift, .. }: &wire::Load) -> Self {
        let (id, name) = (build_id_of(identity), name.into());
        Self {
            kind,
            id,
            name,
            start: RuntimeAddress(start),
            size,
            shift: shift.map(Shift),
            mapped: None,
        }
    }

    pub fn of_map(
        &wire::Map { process, start, size, offset, build_id, path, .. }: &wire::Map,
    ) -> Self {
        let offset = Some(FileOffset(offset)).filter(|_| !is_anonymous(path));
        Self {
            kind: wire::ImageKind::Program,
            id: BuildId::new(build_id),
            name: if offset.is_some() { path } else { "[anon]" }.into(),
            start: RuntimeAddress(start),
            size: size.max(1),
            shift: None,
            mapped: Some(Mapped { pid: process.try_into().unwrap_or(-1), offset }),
        }
    }

    /// What an address in it is known as.
    pub fn location(&self, image: ImageId, address: RuntimeAddress) -> Location {
        let distance = address.0 - self.start.0;
        let own = (self.kind != wire::ImageKind::Generated).then_some(FileOffset(0));
        match self.mapped.map_or(own, |mapped| mapped.offset) {
            Some(offset) => Location::File(image, FileOffset(offset.0.wrapping_add(distance))),
            None => Location::Loaded(image, address),
        }
    }

    pub fn range(&self) -> Range<RuntimeAddress> {
        self.start..RuntimeAddress(self.start.0.saturating_add(self.size))
    }

    pub fn has_address(&self) -> bool {
        self.start != RuntimeAddress(0) || self.size != 0 || self.shift.is_some()
    }

    pub fn is_program(&self) -> bool {
        self.kind == wire::ImageKind::Program
    }

    pub fn image(&self, machine: MachineId, kind: ObjectKind) -> Image {
        if self.kind == wire::ImageKind::Generated {
            let kind = ImageKind::Generated { function: self.name.clone() };
            return Image {
                machine,
                kind,
                path: "[bpf]".into(),
                build_id: None,
                range: self.range(),
            };
        }
        let kind = match self.mapped {
            None => ImageKind::Announced { kind, shift: self.shift },
            Some(Mapped { pid, offset: None }) => ImageKind::Anonymous { pid, born: 0 },
            Some(_) if self.name == "[vdso]" => ImageKind::Vdso,
            Some(Mapped { offset: Some(offset), .. }) => ImageKind::Program { inode: None, offset },
        };
        Image { machine, kind, path: self.name.clone(), build_id: self.id, range: self.range() }
    }
}
