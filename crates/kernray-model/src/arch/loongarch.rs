//! LoongArch. Its 32-bit code can be named, but not unwound.

use super::cpu::NUMBERED;
use super::*;

pub(super) const FAMILY: FamilySpec = FamilySpec {
    prefixes: &["loongarch"],
    thumb_bit: 0,
    linux: LinuxLayout::GENERIC,
    bits32: ArchSpec { name: "loongarch32", elf_machines: &[258], cpu: None },
    bits64: ArchSpec { name: "loongarch64", elf_machines: &[258], cpu: Some(LA64) },
};

/// The ABI gives it no number, so this is one that it leaves free.
const PC: u8 = 255;

/// GDB's description has no control registers, so the privilege level is not known.
const LA64: CpuSpec = CpuSpec {
    general: &NUMBERED,
    special: &["pc"],
    matches_description: |bits| bits("badv").and(bits("pc")) == Some(64),
    from_perf: |index| (index < 32).then_some(if index == 0 { PC } else { index }),
    pc: PC,
    roles: RegisterRoles { stack: 3, frame: 22, link: Some(1) },
    ..CpuSpec::USUAL
};
