use super::Fields;
use crate::perf::abi::{field, flag};

/// A `perf_event_attr`: what the kernel is asked for, and what a recording says of each event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EventAttr {
    pub kind: u32,
    /// `config`, `config1` and `config2`.
    pub config: [u64; 3],
    pub period_or_frequency: u64,
    pub fields: u64,
    pub read_format: u64,
    pub flags: u64,
    pub wakeup_bytes: u32,
    pub user_registers: u64,
    pub user_stack: u32,
    pub clock: i32,
    pub max_stack: u16,
}

impl EventAttr {
    /// The size in Linux 6.1. An older kernel takes it too, as the fields that it lacks are zero.
    pub const SIZE: usize = 128;

    /// The fields of every sample, and so of the end of every other record.
    pub const COMMON_FIELDS: u64 = field::IP | field::TID | field::TIME | field::CPU;

    pub fn is(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    pub fn to_bytes(&self) -> [u8; Self::SIZE] {
        // A big-endian compiler fills a bit field from its top, though not the bits of a number.
        let flags = if cfg!(target_endian = "big") {
            let precision = self.flags & flag::PRECISE;
            (self.flags ^ precision).reverse_bits() | precision << (62 - 2 * flag::PRECISE_SHIFT)
        } else {
            self.flags
        };
        let [config, config1, config2] = self.config;
        let Fields(known) = Fields::default()
            .u32(self.kind)
            .u32(Self::SIZE as u32)
            .words(&[config, self.period_or_frequency, self.fields, self.read_format, flags])
            .u32(self.wakeup_bytes)
            .u32(0)
            .words(&[config1, config2, 0, self.user_registers])
            .u32(self.user_stack)
            .i32(self.clock)
            .u64(0)
            .u32(0)
            .u16(self.max_stack);
        std::array::from_fn(|index| known.get(index).copied().unwrap_or(0))
    }
}
