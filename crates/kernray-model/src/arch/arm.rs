//! 32-bit ARM, with its M profile, and arm64.

use super::*;
use crate::unwind::Registers;
use crate::{Mode, RuntimeAddress};

// The DWARF numbers on 32-bit ARM.
pub const SP: u8 = 13;
pub const LR: u8 = 14;
pub const PC: u8 = 15;

pub(super) const FAMILY: FamilySpec = FamilySpec {
    prefixes: &["arm", "aarch64"],
    thumb_bit: 1,
    linux: LinuxLayout {
        symbols: &[b"vector_swi", b"el0t_64_sync", b"el0_sync"],
        kaslr_step: 64 << 10,
        modules_below_split: 16 << 20,
        ..LinuxLayout::GENERIC
    },
    bits32: ArchSpec { name: "32-bit ARM", elf_machines: &[40], cpu: Some(ARM) },
    bits64: ArchSpec { name: "arm64", elf_machines: &[183], cpu: Some(ARM64) },
};

const GENERAL_32: &[&str] =
    &["r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "r12", "sp", "lr"];
const GENERAL_64: &[&str] = &[
    "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14",
    "x15", "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27",
    "x28", "x29", "x30", "sp",
];
const APCS_RECORD: FrameRecord = FrameRecord { caller_frame: -3, return_address: -1, cfa: 1 };
const GCC_RECORD: FrameRecord = FrameRecord { caller_frame: -1, return_address: 0, cfa: 1 };

const ARM: CpuSpec = CpuSpec {
    general: GENERAL_32,
    special: &["pc", "cpsr", "ttbr0", "xpsr", "psp", "control", "primask"],
    gdb_order: &[
        (GENERAL_32, 32),
        (&["pc"], 32),
        (&["f0", "f1", "f2", "f3", "f4", "f5", "f6", "f7"], 96),
        (&["fps", "cpsr"], 32),
    ],
    matches_description: |bits| bits("cpsr").or(bits("xpsr")).is_some(),
    read_state: read_arm,
    wakes_while_masked: true,
    from_perf: |index| (index <= PC).then_some(index),
    pc: PC,
    roles: RegisterRoles { stack: SP, frame: 11, link: Some(LR) },
    thumb_roles: Some(RegisterRoles { stack: SP, frame: 7, link: Some(LR) }),
    frame_records: &[FrameRecord::USUAL, APCS_RECORD, GCC_RECORD],
    signal_frame: None,
    has_pointer_auth: false,
    ..CpuSpec::USUAL
};

const ARM64: CpuSpec = CpuSpec {
    general: GENERAL_64,
    special: &[
        "pc",
        "cpsr",
        "ttbr0_el1",
        "ttbr1_el1",
        "tcr_el1",
        "elr_el1",
        "sp_el0",
        "tpidr_el0",
        "tpidr_el1",
        "vbar",
        "vbar_el1",
    ],
    gdb_order: &[(GENERAL_64, 64), (&["pc"], 64), (&["cpsr"], 32)],
    matches_description: |bits| bits("cpsr").and(bits("x30")).is_some(),
    read_state: read_arm64,
    wakes_while_masked: true,
    from_perf: |index| (index <= 32).then_some(index),
    pc: 32,
    roles: RegisterRoles { stack: 31, frame: 29, link: Some(30) },
    thumb_roles: None,
    frame_records: &[FrameRecord::USUAL],
    // mov x8, #139; svc #0. The registers follow `siginfo_t`, `ucontext_t`'s head and an address.
    signal_frame: Some(SignalFrame {
        trampoline: b"\x68\x11\x80\xd2\x01\x00\x00\xd4",
        offset: 128 + 176 + 8,
        register: |index| (index <= 32).then_some(index),
    }),
    has_pointer_auth: true,
    ..CpuSpec::USUAL
};

// Bits of CPSR.
const IS_32_BIT: u64 = 1 << 4;
const THUMB: u64 = 1 << 5;
const IRQ_MASKED: u64 = 1 << 7;
const ALL_MASKED: u64 = 0xf << 6;

fn read_arm(cpu: &mut CpuState, read: ReadRegister) {
    if let Some(status) = read("xpsr") {
        let is_in_handler = status & 0x1ff != 0;
        let is_set = |name| read(name).is_some_and(|value| value & 1 != 0);
        cpu.mode = if is_set("control") && !is_in_handler { Mode::User } else { Mode::Kernel };
        cpu.interrupts_off = is_set("primask");
        cpu.registers.is_thumb = true;
        cpu.registers.process_stack = read("psp");
    } else if let Some(status) = read("cpsr") {
        cpu.mode = mode_32(status);
        cpu.registers.is_thumb = status & THUMB != 0;
        cpu.interrupts_off = status & IRQ_MASKED != 0;
        cpu.space = read("ttbr0").unwrap_or(0) & 0xffff_ff80;
    }
}

fn read_arm64(cpu: &mut CpuState, read: ReadRegister) {
    const LEVELS: [Mode; 4] = [Mode::User, Mode::Kernel, Mode::Hypervisor, Mode::Firmware];
    let Some(status) = read("cpsr") else { return };
    cpu.space = read("ttbr0_el1").unwrap_or(0) & 0x0000_ffff_ffff_fffe;
    cpu.interrupts_off = status & IRQ_MASKED != 0;
    cpu.mode = LEVELS[(status >> 2 & 3) as usize];
    // Vectors lie 128 bytes apart, and are entered with every exception masked.
    let is_at_vector = cpu.registers.pc.0.is_multiple_of(128) && status & ALL_MASKED == ALL_MASKED;
    if is_at_vector && cpu.mode == Mode::Kernel {
        cpu.registers.exception_link = read("elr_el1").map(RuntimeAddress);
    }
    if status & IS_32_BIT != 0 {
        // The general registers are stale while 32-bit code runs.
        (cpu.mode, cpu.registers) = (mode_32(status), Registers::new(Arch::ARM, cpu.registers.pc));
    }
}

fn mode_32(status: u64) -> Mode {
    match status & 0x1f {
        0x10 => Mode::User,
        0x16 => Mode::Firmware,
        0x1a => Mode::Hypervisor,
        _ => Mode::Kernel,
    }
}
