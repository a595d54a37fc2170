//! 32-bit and 64-bit PowerPC, in either byte order.

use super::cpu::NUMBERED;
use super::*;
use crate::Mode;

pub(super) const FAMILY: FamilySpec = FamilySpec {
    prefixes: &["ppc", "powerpc"],
    thumb_bit: 0,
    linux: LinuxLayout::GENERIC,
    bits32: ArchSpec { name: "ppc", elf_machines: &[20], cpu: Some(PPC32) },
    bits64: ArchSpec { name: "ppc64", elf_machines: &[21], cpu: Some(PPC64) },
};

/// The link register takes the place of r13, which no function saves and no unwind rule reads.
const LINK: u8 = 13;
const GENERAL: [&str; 32] = {
    let mut names = NUMBERED;
    names[LINK as usize] = "lr";
    names
};
/// The ABIs give it no number, so this is one that they leave free.
const PC: u8 = 255;

const PPC32: CpuSpec = CpuSpec {
    general: &GENERAL,
    special: &["pc", "msr"],
    matches_description: |bits| bits("ctr").and(bits("msr")).and(bits("pc")).is_some(),
    register_order: RegisterOrder::LittleIfOdd("msr"),
    read_state,
    from_perf: |index| match index {
        32 => Some(PC),
        36 => Some(LINK),
        _ => (index < 32 && index != LINK).then_some(index),
    },
    pc: PC,
    roles: RegisterRoles { stack: 1, frame: 31, link: Some(LINK) },
    // GCC uses the second in `.debug_frame`.
    link_columns: &[65, 108],
    ..CpuSpec::USUAL
};

const PPC64: CpuSpec = CpuSpec {
    matches_description: |bits| bits("ctr").and(bits("msr")).and(bits("pc")) == Some(64),
    ..PPC32
};

// Bits of the machine state register. Book S and Book E each have their own for 64-bit mode.
const IS_64_BIT: u64 = 1 << 63 | 1 << 31;
const INTERRUPTS_ON: u64 = 1 << 15;
const USER: u64 = 1 << 14;

fn read_state(cpu: &mut CpuState, read: ReadRegister) {
    let Some(state) = read("msr") else { return };
    cpu.mode = if state & USER != 0 { Mode::User } else { Mode::Kernel };
    cpu.interrupts_off = state & INTERRUPTS_ON == 0;
    if state & IS_64_BIT == 0 {
        cpu.registers.arch.bits = 32;
        cpu.registers.pc.0 &= 0xffff_ffff;
    }
}
