//! RV32 and RV64.

use super::*;
use crate::Mode;

pub(super) const FAMILY: FamilySpec = FamilySpec {
    prefixes: &["riscv"],
    thumb_bit: 0,
    linux: LinuxLayout {
        symbols: &[b"do_trap_ecall_u"],
        kaslr_step: 64 << 10,
        ..LinuxLayout::GENERIC
    },
    bits32: ArchSpec { name: "riscv32", elf_machines: &[243], cpu: Some(RV32) },
    bits64: ArchSpec { name: "riscv64", elf_machines: &[243], cpu: Some(RV64) },
};

const GENERAL: &[&str] = &[
    "zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "fp", "s1", "a0", "a1", "a2", "a3", "a4",
    "a5", "a6", "a7", "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11", "t3", "t4",
    "t5", "t6",
];
/// The psABI's "alternate frame return column".
const PC: u8 = 64;

const RV32: CpuSpec = CpuSpec {
    general: GENERAL,
    special: &["pc", "priv", "satp", "mstatus"],
    gdb_order: &[(GENERAL, 32), (&["pc"], 32)],
    matches_description: |bits| bits("zero").and(bits("tp")).and(bits("pc")).is_some(),
    read_state,
    wakes_while_masked: true,
    from_perf: |index| (index < 32).then_some(if index == 0 { PC } else { index }),
    pc: PC,
    roles: RegisterRoles { stack: 2, frame: 8, link: Some(1) },
    thumb_roles: None,
    frame_records: &[FrameRecord { caller_frame: -2, return_address: -1, cfa: 0 }],
    signal_frame: None,
    has_pointer_auth: false,
    ..CpuSpec::USUAL
};

const RV64: CpuSpec = CpuSpec {
    special: &["pc", "priv", "satp", "mstatus", "stvec", "sscratch"],
    gdb_order: &[(GENERAL, 64), (&["pc"], 64)],
    matches_description: |bits| bits("zero").and(bits("tp")).and(bits("pc")) == Some(64),
    // li a7, 139; ecall. The registers follow `siginfo_t` and `ucontext_t`'s head, with pc for x0.
    signal_frame: Some(SignalFrame {
        trampoline: b"\x93\x08\xb0\x08\x73\x00\x00\x00",
        offset: 128 + 176,
        register: RV32.from_perf,
    }),
    ..RV32
};

fn read_state(cpu: &mut CpuState, read: ReadRegister) {
    let is_clear = |bit: u32| read("mstatus").is_some_and(|status| status >> bit & 1 == 0);
    (cpu.mode, cpu.interrupts_off) = match read("priv").map(|level| level & 3) {
        Some(0) => (Mode::User, false),
        Some(3) => (Mode::Firmware, is_clear(3)),
        Some(_) => (Mode::Kernel, is_clear(1)),
        None => (Mode::Unknown, false),
    };
    let page_bits = if cpu.registers.arch.bits == 64 { 44 } else { 22 };
    cpu.space = (read("satp").unwrap_or(0) & ((1 << page_bits) - 1)) << 12;
}
