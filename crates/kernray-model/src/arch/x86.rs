//! i386 and x86-64.

use super::*;
use crate::Mode;
use crate::unwind::Registers;

pub(super) const FAMILY: FamilySpec = FamilySpec {
    prefixes: &["x86", "amd64", "i386", "i486", "i586", "i686"],
    thumb_bit: 0,
    linux: LinuxLayout {
        symbols: &[b"entry_SYSCALL_64", b"entry_INT80_32"],
        kaslr_step: 2 << 20,
        image_window: Some(RuntimeAddress(!0 << 31)..RuntimeAddress(!0 << 30)),
        module_has_stubs: false,
        ..LinuxLayout::GENERIC
    },
    bits32: ArchSpec { name: "i386", elf_machines: &[3], cpu: Some(I386) },
    bits64: ArchSpec { name: "x86-64", elf_machines: &[62], cpu: Some(X86_64) },
};

const GENERAL_32: &[&str] = &["eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi"];
const GENERAL_64: &[&str] = &[
    "rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15",
];

const I386: CpuSpec = CpuSpec {
    general: GENERAL_32,
    special: &["eip", "eflags", "cs", "cr0", "cr3"],
    gdb_order: &[(GENERAL_32, 32), (&["eip", "eflags", "cs"], 32)],
    matches_description: |bits| bits("eip").is_some(),
    read_state,
    wakes_while_masked: false,
    from_perf: |index| [0, 3, 1, 2, 6, 7, 5, 4, 8].get(usize::from(index)).copied(),
    pc: 8,
    roles: RegisterRoles { stack: 4, frame: 5, link: None },
    thumb_roles: None,
    frame_records: &[FrameRecord::USUAL],
    signal_frame: None,
    has_pointer_auth: false,
    ..CpuSpec::USUAL
};

const X86_64: CpuSpec = CpuSpec {
    general: GENERAL_64,
    special: &[
        "rip",
        "eflags",
        "cs",
        "cr0",
        "cr3",
        "cr4",
        "efer",
        "fs_base",
        "gs_base",
        "k_gs_base",
    ],
    gdb_order: &[
        (&["rax", "rbx", "rcx", "rdx"], 64),
        (GENERAL_64.split_at(4).1, 64),
        (&["rip"], 64),
        (&["eflags", "cs"], 32),
    ],
    matches_description: |bits| bits("rip").is_some(),
    from_perf: |index| match index {
        16..24 => Some(index - 8),
        _ => [0, 3, 2, 1, 4, 5, 6, 7, 16].get(usize::from(index)).copied(),
    },
    pc: 16,
    roles: RegisterRoles { stack: 7, frame: 6, link: None },
    // mov $15, %rax; syscall. The registers follow `ucontext_t`'s head.
    signal_frame: Some(SignalFrame {
        trampoline: b"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05",
        offset: 40,
        register: |index| {
            [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16]
                .get(usize::from(index))
                .copied()
        },
    }),
    ..I386
};

fn read_state(cpu: &mut CpuState, read: ReadRegister) {
    const INTERRUPTS_ON: u64 = 1 << 9;
    const VIRTUAL_8086: u64 = 1 << 17;
    const PROTECTED: u64 = 1;
    const PAGING: u64 = 1 << 31;
    const LONG_MODE: u64 = 1 << 10;
    const TABLE: u64 = 0x000f_ffff_ffff_f000;

    let (Some(flags), Some(segment)) = (read("eflags"), read("cs")) else { return };
    let control = read("cr0").unwrap_or(PROTECTED);
    cpu.interrupts_off = flags & INTERRUPTS_ON == 0;
    let is_user = segment & 3 == 3 || flags & VIRTUAL_8086 != 0;
    cpu.mode = if is_user { Mode::User } else { Mode::Kernel };
    cpu.space = read("cr3").filter(|_| control & PAGING != 0).unwrap_or(0) & TABLE;

    if control & PROTECTED == 0 {
        // Segmented stacks are not followed, so the registers are left out.
        let address = RuntimeAddress(((segment & 0xffff) << 4) + (cpu.registers.pc.0 & 0xffff));
        (cpu.mode, cpu.registers) = (Mode::Firmware, Registers::new(Arch::I386, address));
    } else if cpu.registers.arch.bits == 64 && read("efer").is_some_and(|it| it & LONG_MODE == 0) {
        cpu.registers = Registers::new(Arch::I386, cpu.registers.pc);
        for (number, name) in (0..).zip(["rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi"]) {
            cpu.registers.set(number, read(name).unwrap_or(0) & 0xffff_ffff);
        }
    }
}
