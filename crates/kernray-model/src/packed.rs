use strum::VariantArray;

use crate::{FileOffset, Frame, ImageId, Location, MachineId, Mode, RuntimeAddress};

/// A [`Frame`] as one number, which stays in registers, is quick to hash, and sorts as the frame does.
///
/// From the top: 26 bits of machine, 2 for the kind of location, 32 of image, 64 of address or
/// offset, 3 of mode, and 1 for a return address. A `u128`'s own alignment would waste memory.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(Rust, packed(8))]
pub struct PackedFrame(u128);

impl PackedFrame {
    #[inline(always)]
    pub fn unpack(self) -> Frame {
        let Self(bits) = self;
        let (image, number) = (ImageId((bits >> 68) as u32), (bits >> 4) as u64);
        let location = match bits >> 100 & 3 {
            0 => Location::Absolute(RuntimeAddress(number)),
            1 => Location::Loaded(image, RuntimeAddress(number)),
            _ => Location::File(image, FileOffset(number)),
        };
        let mode = Mode::VARIANTS.get((bits >> 1 & 7) as usize).copied().unwrap_or_default();
        Frame { machine: MachineId((bits >> 102) as u32), location, mode, is_return: bits & 1 == 1 }
    }
}

impl From<Frame> for PackedFrame {
    #[inline(always)]
    fn from(Frame { machine, location, mode, is_return }: Frame) -> Self {
        let (kind, ImageId(image), number) = match location {
            Location::Absolute(address) => (0, ImageId(0), address.0),
            Location::Loaded(image, address) => (1, image, address.0),
            Location::File(image, offset) => (2, image, offset.0),
        };
        let high = u128::from(machine.0) << 102 | kind << 100 | u128::from(image) << 68;
        Self(high | u128::from(number) << 4 | (mode as u128) << 1 | u128::from(is_return))
    }
}
