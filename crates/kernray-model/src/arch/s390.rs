//! IBM Z. Its 31-bit code can be named, but not unwound.

use super::cpu::NUMBERED;
use super::*;
use crate::Mode;

pub(super) const FAMILY: FamilySpec = FamilySpec {
    prefixes: &["s390"],
    thumb_bit: 0,
    linux: LinuxLayout {
        symbols: &[b"pgm_check_handler"],
        has_own_address_space: true,
        module_has_leading_table: true,
        ..LinuxLayout::GENERIC
    },
    bits32: ArchSpec { name: "s390", elf_machines: &[22], cpu: None },
    bits64: ArchSpec { name: "s390x", elf_machines: &[22], cpu: Some(S390X) },
};

const GENERAL: &[&str] = NUMBERED.split_at(16).0;
/// The address in the program status word.
const PC: u8 = 65;

const S390X: CpuSpec = CpuSpec {
    general: GENERAL,
    special: &["pswa", "pswm", "cr1"],
    gdb_order: &[(&["pswm", "pswa"], 64), (GENERAL, 64)],
    matches_description: |bits| bits("pswa") == Some(64),
    register_order: RegisterOrder::Big,
    read_state,
    from_perf: |index| if index == 33 { Some(PC) } else { (index < 16).then_some(index) },
    pc: PC,
    roles: RegisterRoles { stack: 15, frame: 11, link: Some(14) },
    cfa_above_stack: 160,
    ..CpuSpec::USUAL
};

// Bits of the program status word's mask.
const TRANSLATES: u64 = 1 << 58;
const INTERRUPTS_ON: u64 = 1 << 57 | 1 << 56;
const PROBLEM_STATE: u64 = 1 << 48;

fn read_state(cpu: &mut CpuState, read: ReadRegister) {
    let Some(mask) = read("pswm") else { return };
    cpu.mode = if mask & PROBLEM_STATE != 0 { Mode::User } else { Mode::Kernel };
    cpu.interrupts_off = mask & INTERRUPTS_ON == 0;
    cpu.space = read("cr1").filter(|_| mask & TRANSLATES != 0).unwrap_or(0) & !0xfff;
}
