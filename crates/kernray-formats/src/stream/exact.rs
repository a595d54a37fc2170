//! Records of kinds 14 and 15: what an emulator's plugin has counted, with no sampling.

use super::bits::Bits;
use super::wire::{Frame, Kind, Mode, Out};

// What follows kind 15.
const LENGTHS: u64 = 0;
const CENSUS: u64 = 1;
const INTERRUPTS_OFF: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exact<'a> {
    Total(Total<'a>),
    /// So many spans of one length, which have no records of their own.
    Lengths {
        cpu: u32,
        region: u64,
        length: u64,
        count: u64,
    },
    /// Says that a region is a function, of which every call was measured.
    Census {
        region: u64,
        unfinished: u64,
        interrupted: u64,
        left_out: u64,
    },
    /// The stretches with interrupts off that began at one instruction and ended at another.
    InterruptsOff {
        began: u64,
        ended: u64,
        count: u64,
        total: u64,
        longest: u64,
    },
}

/// How often each of some instructions ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Total<'a> {
    pub cpu: u32,
    pub space: u64,
    pub mode: Mode,
    pub count: u64,
    pub address: u64,
    /// The distance from each instruction to the next.
    pub steps: &'a [u8],
}

impl Total<'_> {
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        [0].iter().chain(self.steps).scan(self.address, |address, &step| {
            *address = address.wrapping_add(step.into());
            Some(*address)
        })
    }
}

impl<'a> Exact<'a> {
    pub fn encode(&self, out: Out) {
        let kind = if matches!(self, Self::Total(_)) { Kind::Total } else { Kind::Numbered };
        let mut frame = Frame::start(out, kind);
        let mut numbers = |numbers: &[u64]| numbers.iter().for_each(|&it| frame.number(it));
        match *self {
            Self::Total(Total { cpu, space, mode, count, address, steps }) => {
                numbers(&[cpu.into(), space, mode as u64, count]);
                frame.address(address);
                frame.bytes(steps);
            }
            Self::Lengths { cpu, region, length, count } => {
                numbers(&[LENGTHS, cpu.into(), region, length, count]);
            }
            Self::Census { region, unfinished, interrupted, left_out } => {
                numbers(&[CENSUS, region, unfinished, interrupted, left_out]);
            }
            Self::InterruptsOff { began, ended, count, total, longest } => {
                numbers(&[INTERRUPTS_OFF, count, total, longest]);
                frame.address(began);
                frame.address(ended);
            }
        }
        frame.end();
    }

    pub(super) fn total(bits: &mut Bits, buffer: &'a mut Vec<u8>) -> Option<Self> {
        Some(Self::Total(Total {
            cpu: bits.small()?,
            space: bits.number(),
            mode: Mode::from_code(bits.number()).unwrap_or_default(),
            count: bits.number(),
            address: bits.address(),
            steps: bits.bytes(buffer)?,
        }))
    }

    /// `None` for a record of a later writer's.
    pub(super) fn numbered(bits: &mut Bits) -> Option<Self> {
        Some(match bits.number() {
            LENGTHS => Self::Lengths {
                cpu: bits.small().unwrap_or(u32::MAX),
                region: bits.number(),
                length: bits.number(),
                count: bits.number(),
            },
            CENSUS => Self::Census {
                region: bits.number(),
                unfinished: bits.number(),
                interrupted: bits.number(),
                left_out: bits.number(),
            },
            INTERRUPTS_OFF => Self::InterruptsOff {
                count: bits.number(),
                total: bits.number(),
                longest: bits.number(),
                began: bits.address(),
                ended: bits.address(),
            },
            _ => return None,
        })
    }
}
