use strum::{IntoStaticStr, VariantArray};

use crate::{FileOffset, ImageId, MachineId, RuntimeAddress};

/// The privilege level that code ran at.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    Kernel,
    User,
    Hypervisor,
    Firmware,
    #[default]
    Unknown,
}

impl Mode {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Where an instruction is, as far as the recording itself can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Location {
    /// In no mapping but perhaps the kernel's, whose extent only its symbols tell.
    Absolute(RuntimeAddress),
    /// In an image that has one address for its whole life: a module, or generated code.
    Loaded(ImageId, RuntimeAddress),
    /// In a program. An offset is the same in every process, so randomisation adds no frames.
    File(ImageId, FileOffset),
}

impl Frame {
    /// For a caller in perf.data: whether it lies in no map of one of the host's programs. Without
    /// frame pointers such callers are many, and junk. They never get a name.
    #[inline(always)]
    pub fn is_stray(self) -> bool {
        matches!(self.location, Location::Absolute(_))
            && self.mode == Mode::User
            && self.machine == MachineId(0)
    }

    /// The frame that stands for all stray callers like this one.
    #[inline(always)]
    pub fn at_zero(self) -> Self {
        Self { location: Location::Absolute(RuntimeAddress(0)), ..self }
    }
}

impl Location {
    #[inline]
    pub fn image(self) -> Option<ImageId> {
        match self {
            Self::Absolute(_) => None,
            Self::Loaded(image, _) | Self::File(image, _) => Some(image),
        }
    }

    /// The address or the offset.
    pub fn number(self) -> u64 {
        match self {
            Self::Absolute(address) | Self::Loaded(_, address) => address.0,
            Self::File(_, offset) => offset.0,
        }
    }
}

/// One entry of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frame {
    pub machine: MachineId,
    pub location: Location,
    /// As recorded. A guest's may be stale; [`SymbolizedFrame::mode`](crate::SymbolizedFrame) is the one to show.
    pub mode: Mode,
    /// A return address belongs to the call before it; any other is the interrupted instruction.
    pub is_return: bool,
}
