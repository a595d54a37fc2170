//! One CPU at the moment of a sample.

use kernray_model::arch::{CpuState, ReadRegister};
use kernray_model::unwind::Registers;
use kernray_model::{Arch, Mode};

/// A [`CpuState`], and what the sampler knows besides.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    pub index: u32,
    pub registers: Registers,
    pub mode: Mode,
    pub space: u64,
    pub interrupts_off: bool,
    pub idle: bool,
    /// How far past the program counter the sampled instruction lies, with no branch between.
    pub ahead: u64,
    /// How many units the sample stands for; 0 for the header's weight.
    pub weight: u64,
}

impl Cpu {
    /// One of which nothing else is known.
    pub fn at(index: u32, registers: Registers) -> Self {
        let (mode, interrupts_off, idle) = (Mode::Unknown, false, false);
        Self { index, registers, mode, space: 0, interrupts_off, idle, ahead: 0, weight: 0 }
    }

    pub fn read(index: u32, arch: Arch, read: ReadRegister) -> Option<Self> {
        let CpuState { registers, mode, space, interrupts_off } = CpuState::read(arch, read)?;
        Some(Self { mode, space, interrupts_off, ..Self::at(index, registers) })
    }
}
