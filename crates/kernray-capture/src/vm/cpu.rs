//! One CPU at the moment of a sample.

use kernray_model::arch::{CpuState, RegisterOrder, SpecialRegisters};
use kernray_model::unwind::Registers;
use kernray_model::{Arch, Mode, RuntimeAddress};

/// A [`CpuState`], and what the sampler knows besides.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    pub index: u32,
    pub registers: Registers,
    pub mode: Mode,
    pub space: u64,
    pub interrupts_off: bool,
    pub special: SpecialRegisters,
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
        let special = SpecialRegisters::default();
        Self {
            index,
            registers,
            mode,
            space: 0,
            interrupts_off,
            special,
            idle,
            ahead: 0,
            weight: 0,
        }
    }

    pub fn state(&self) -> CpuState {
        let Self { registers, mode, space, interrupts_off, special, .. } = *self;
        CpuState { registers, mode, space, interrupts_off, special }
    }

    /// `raw` gives a register by its name, read as little-endian, and its length of 1 to 8 bytes.
    pub fn read(
        index: u32,
        arch: Arch,
        is_kernel_big_endian: bool,
        raw: &dyn Fn(&str) -> Option<(u64, usize)>,
    ) -> Option<Self> {
        let is_big_endian = match arch.cpu().map_or(RegisterOrder::AsKernel, |it| it.register_order)
        {
            RegisterOrder::Little => false,
            RegisterOrder::Big => true,
            RegisterOrder::AsKernel => is_kernel_big_endian,
            RegisterOrder::LittleIfOdd(name) => raw(name)?.0 & 1 == 0,
        };
        let read = |name: &str| {
            let (value, len) = raw(name)?;
            Some(if is_big_endian { value.swap_bytes() >> (64 - 8 * len) } else { value })
        };
        if arch.cpu().is_none() {
            return Some(Self::at(index, Registers::new(arch, RuntimeAddress(read("pc")?))));
        }
        let CpuState { registers, mode, space, interrupts_off, special } =
            CpuState::read(arch, &read)?;
        Some(Self { mode, space, interrupts_off, special, ..Self::at(index, registers) })
    }
}
