use std::cmp::Ordering;

use crate::{FileOffset, Frame, ImageId, Location, MachineId, Mode, RuntimeAddress};

/// A [`Frame`] as one number, which stays in registers, is quick to hash, and sorts as the frame does.
///
/// From the top: 26 bits of machine, 2 for the kind of location, 32 of image, 64 of address or
/// offset, 3 of mode, and 1 for a return address. Two words need less alignment than one `u128`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PackedFrame {
    high: u64,
    low: u64,
}

impl PackedFrame {
    #[inline(always)]
    pub fn unpack(self) -> Frame {
        let Self { high, low } = self;
        let (image, number) = (ImageId((high >> 4) as u32), high << 60 | low >> 4);
        let location = match high >> 36 & 3 {
            0 => Location::Absolute(RuntimeAddress(number)),
            1 => Location::Loaded(image, RuntimeAddress(number)),
            _ => Location::File(image, FileOffset(number)),
        };
        let mode = Mode::ALL.get((low >> 1 & 7) as usize).copied().unwrap_or_default();
        Frame { machine: MachineId((high >> 38) as u32), location, mode, is_return: low & 1 == 1 }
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
        Self {
            high: u64::from(machine.0) << 38 | kind << 36 | u64::from(image) << 4 | number >> 60,
            low: number << 4 | (mode as u64) << 1 | u64::from(is_return),
        }
    }
}

impl Ord for PackedFrame {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let whole = |it: &Self| u128::from(it.high) << 64 | u128::from(it.low);
        whole(self).cmp(&whole(other))
    }
}

impl PartialOrd for PackedFrame {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
