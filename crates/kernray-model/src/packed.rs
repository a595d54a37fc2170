use std::cmp::Ordering;

use strum::VariantArray;

use crate::{FileOffset, Frame, ImageId, Location, MachineId, Mode, RuntimeAddress};

/// A [`Frame`] as two words, which stay in registers, are quick to hash, and sort as the frame does.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct PackedFrame {
    /// The address or offset.
    pub(crate) number: u64,
    /// From the top: 26 bits of machine, 2 for the kind of location, 32 of image, 3 of mode, and 1
    /// for a return address.
    pub(crate) rest: u64,
}

impl PackedFrame {
    #[inline(always)]
    pub fn unpack(self) -> Frame {
        let Self { number, rest } = self;
        let image = ImageId((rest >> 4) as u32);
        let location = match rest >> 36 & 3 {
            0 => Location::Absolute(RuntimeAddress(number)),
            1 => Location::Loaded(image, RuntimeAddress(number)),
            _ => Location::File(image, FileOffset(number)),
        };
        let mode = Mode::VARIANTS.get((rest >> 1 & 7) as usize).copied().unwrap_or_default();
        Frame { machine: MachineId((rest >> 38) as u32), location, mode, is_return: rest & 1 == 1 }
    }

    #[inline(always)]
    pub(crate) fn as_bytes(frames: &[Self]) -> &[u8] {
        // SAFETY: two words have no padding, so all of these bytes are initialised.
        unsafe { std::slice::from_raw_parts(frames.as_ptr().cast(), size_of_val(frames)) }
    }

    #[inline(always)]
    fn rank(self) -> u128 {
        let Self { number, rest } = self;
        u128::from(rest >> 4) << 68 | u128::from(number) << 4 | u128::from(rest & 0xf)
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
        let high = u64::from(machine.0) << 38 | kind << 36 | u64::from(image) << 4;
        Self { number, rest: high | (mode as u64) << 1 | u64::from(is_return) }
    }
}

impl Ord for PackedFrame {
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        self.rank().cmp(&other.rank())
    }
}

impl PartialOrd for PackedFrame {
    #[inline(always)]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
