//! Which boot each record belongs to, and when in that boot it falls.

use super::wire::Header;

#[derive(Clone, Default)]
pub struct RebootDetector {
    /// The latest header's boot id, build id and serial.
    latest: Option<(u64, Vec<u8>, u32)>,
}

impl RebootDetector {
    pub fn is_reboot(&mut self, header: &Header) -> bool {
        let Header { boot_id, build_id, serial, .. } = *header;
        self.latest.replace((boot_id, build_id.into(), serial)).is_some_and(|before| {
            before.0 != boot_id || before.1 != build_id || serial < before.2 || serial == 0
        })
    }
}

/// Orders the records of one boot: by their times, and with no clock by their order in the stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub ticks: u64,
    index: u64,
}

impl Moment {
    pub const FIRST: Self = Self { ticks: 0, index: 0 };
    pub const NEVER: Self = Self { ticks: u64::MAX, index: u64::MAX };
}

/// Undoes the wrapping of one boot's times.
#[derive(Clone, Default)]
pub struct Clock {
    pub bits: u8,
    latest: Option<u64>,
    index: u64,
}

impl Clock {
    pub fn new(bits: u8) -> Self {
        Self { bits, ..Self::default() }
    }

    /// A record with no time comes after all that were read before it.
    #[inline]
    pub fn moment(&mut self, time: Option<u64>) -> Moment {
        self.index += 1;
        let ticks = time.map_or(self.latest(), |time| self.unwrapped(time));
        Moment { ticks, index: self.index }
    }

    fn latest(&self) -> u64 {
        self.latest.unwrap_or(0)
    }

    #[inline]
    fn unwrapped(&mut self, time: u64) -> u64 {
        let mask = u64::MAX.checked_shr(64 - u32::from(self.bits)).unwrap_or(0);
        let ticks = match self.latest {
            Some(latest) if self.bits < 64 => {
                let behind = latest.wrapping_sub(time) & mask;
                if behind <= mask / 4 {
                    latest.saturating_sub(behind)
                } else {
                    latest.saturating_add(time.wrapping_sub(latest) & mask)
                }
            }
            _ => time & mask,
        };
        self.latest = self.latest.max(Some(ticks));
        ticks
    }
}

/// A clock of unknown rate is taken to tick once a nanosecond.
#[inline]
pub fn nanoseconds(ticks: u64, hz: u64) -> u64 {
    match hz {
        0 | 1_000_000_000 => ticks,
        _ => (u128::from(ticks) * 1_000_000_000 / u128::from(hz)).try_into().unwrap_or(u64::MAX),
    }
}
