//! A load record, in the model's types.

use std::ops::Range;

use kernray_model::{BuildId, Image, ImageKind, MachineId, ObjectKind, RuntimeAddress, Shift};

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
}

impl Announcement {
    pub fn of(&wire::Load { kind, identity, name, start, size, shift, .. }: &wire::Load) -> Self {
        let (id, name) = (build_id_of(identity), name.into());
        Self { kind, id, name, start: RuntimeAddress(start), size, shift: shift.map(Shift) }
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
        let kind = ImageKind::Announced { kind, shift: self.shift };
        Image { machine, kind, path: self.name.clone(), build_id: self.id, range: self.range() }
    }
}
