//! MIPS32 and MIPS64, in either byte order.

use super::cpu::NUMBERED;
use super::*;
use crate::Mode;

pub(super) const FAMILY: FamilySpec = FamilySpec {
    prefixes: &["mips"],
    thumb_bit: 0,
    linux: LinuxLayout::GENERIC,
    bits32: ArchSpec { name: "mips", elf_machines: &[8], cpu: Some(MIPS32) },
    bits64: ArchSpec { name: "mips64", elf_machines: &[8], cpu: Some(MIPS64) },
};

const AFTER_GENERAL: &[&str] = &["status", "lo", "hi", "badvaddr", "cause", "pc"];
const PC: u8 = 64;

const MIPS32: CpuSpec = CpuSpec {
    general: &NUMBERED,
    special: &["pc", "status"],
    gdb_order: &[(&NUMBERED, 32), (AFTER_GENERAL, 32)],
    matches_description: |bits| bits("badvaddr").and(bits("pc")).is_some(),
    register_order: RegisterOrder::AsKernel,
    read_state,
    from_perf: |index| (index < 32).then_some(if index == 0 { PC } else { index }),
    pc: PC,
    roles: RegisterRoles { stack: 29, frame: 30, link: Some(31) },
    ..CpuSpec::USUAL
};

const MIPS64: CpuSpec = CpuSpec {
    gdb_order: &[(&NUMBERED, 64), (AFTER_GENERAL, 64)],
    matches_description: |bits| bits("badvaddr").and(bits("pc")) == Some(64),
    ..MIPS32
};

// Bits of the Status register.
const INTERRUPTS_ON: u64 = 1;
const IN_EXCEPTION: u64 = 0b110;
const USER: u64 = 1 << 4;

fn read_state(cpu: &mut CpuState, read: ReadRegister) {
    // The lowest bit selects microMIPS or MIPS16.
    cpu.registers.pc.0 &= !1;
    let Some(status) = read("status") else { return };
    cpu.mode = if status & (USER | IN_EXCEPTION) == USER { Mode::User } else { Mode::Kernel };
    cpu.interrupts_off = status & (INTERRUPTS_ON | IN_EXCEPTION) != INTERRUPTS_ON;
}
