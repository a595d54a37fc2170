use std::hash::{Hash, Hasher};

use crate::{FileOffset, ImageId, MachineId, RuntimeAddress};

/// The privilege level that code ran at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mode {
    Kernel,
    User,
    Hypervisor,
    Firmware,
    #[default]
    Unknown,
}

impl Mode {
    pub const ALL: [Self; 5] =
        [Self::Kernel, Self::User, Self::Hypervisor, Self::Firmware, Self::Unknown];

    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::User => "user",
            Self::Hypervisor => "hypervisor",
            Self::Firmware => "firmware",
            Self::Unknown => "unknown",
        }
    }
}

/// Where an instruction is, as far as the recording itself can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// In no mapping but perhaps the kernel's, whose extent only its symbols tell.
    Bare(RuntimeAddress),
    /// In an image that has one address for its whole life: a module, or generated code.
    Loaded(ImageId, RuntimeAddress),
    /// In a program. An offset is the same in every process, so randomisation adds no frames.
    File(ImageId, FileOffset),
}

impl Place {
    pub fn image(self) -> Option<ImageId> {
        match self {
            Self::Bare(_) => None,
            Self::Loaded(image, _) | Self::File(image, _) => Some(image),
        }
    }

    /// The address or the offset.
    pub fn number(self) -> u64 {
        match self {
            Self::Bare(address) | Self::Loaded(_, address) => address.0,
            Self::File(_, offset) => offset.0,
        }
    }
}

/// One entry of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frame {
    pub machine: MachineId,
    pub place: Place,
    /// As recorded. A guest's may be stale; [`Site::mode`](crate::Site) is the one to show.
    pub mode: Mode,
    /// A return address belongs to the call before it; any other is the interrupted instruction.
    pub is_return: bool,
}

// Every frame of every sample is hashed, so the fields are folded into one word.
impl Hash for Frame {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let image = self.place.image().map_or(u32::MAX, |image| image.0);
        let whose = u64::from(image) << 40 ^ u64::from(self.machine.0) << 33;
        state.write_u64(self.place.number() ^ whose ^ u64::from(self.is_return) << 32);
    }
}
