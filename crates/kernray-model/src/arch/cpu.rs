//! What it takes to read an architecture's CPUs and to follow its stacks.

use crate::unwind::Registers;
use crate::{Arch, Mode, RuntimeAddress};

/// Looks up a register by its name in GDB's target descriptions, in lower case.
pub type ReadRegister<'a> = &'a dyn Fn(&str) -> Option<u64>;

/// Registers go by their DWARF numbers.
pub struct CpuSpec {
    /// GDB's names of the general registers, by number.
    pub general: &'static [&'static str],
    /// The program counter, then the other registers that tell its state and its task.
    pub special: &'static [&'static str],
    /// The registers, with their bits, of a GDB stub that has no target description.
    pub gdb_order: &'static [(&'static [&'static str], u16)],
    /// Whether a target description is of this CPU, given each register's bits.
    pub matches_description: fn(ReadRegister) -> bool,
    pub register_order: RegisterOrder,
    /// Completes a state that holds only the general registers.
    pub(super) read_state: fn(&mut CpuState, ReadRegister),
    /// Whether a masked interrupt still wakes a halted CPU.
    pub wakes_while_masked: bool,
    /// The number of the register with an index in perf's samples.
    pub from_perf: fn(u8) -> Option<u8>,
    /// The number that call-frame information gives the program counter.
    pub pc: u8,
    pub roles: RegisterRoles,
    pub thumb_roles: Option<RegisterRoles>,
    /// The numbers that call-frame information gives the link register, if `roles` has another.
    pub link_columns: &'static [u16],
    /// How far the canonical frame address lies above the caller's stack pointer.
    pub cfa_above_stack: i64,
    /// The layouts that compilers use, the likeliest first.
    pub frame_records: &'static [FrameRecord],
    /// Linux's, where its trampoline may have no call-frame information.
    pub signal_frame: Option<SignalFrame>,
    /// Return addresses may be signed in their upper bits.
    pub has_pointer_auth: bool,
}

/// The order of a register's bytes, as a GDB stub or QEMU's plugin interface gives them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RegisterOrder {
    Little,
    Big,
    /// The machine is built for one order, which only the kernel's file tells.
    AsKernel,
    /// The CPU can switch. This register's first byte is odd just while it is little-endian.
    LittleIfOdd(&'static str),
}

pub(super) const NUMBERED: [&str; 32] = [
    "r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "r12", "r13", "r14",
    "r15", "r16", "r17", "r18", "r19", "r20", "r21", "r22", "r23", "r24", "r25", "r26", "r27",
    "r28", "r29", "r30", "r31",
];

impl CpuSpec {
    /// For a specification to take what it does not state. Each states its registers and roles.
    pub(super) const USUAL: Self = Self {
        general: &[],
        special: &[],
        gdb_order: &[],
        matches_description: |_| false,
        register_order: RegisterOrder::Little,
        read_state: |_, _| {},
        wakes_while_masked: true,
        from_perf: |_| None,
        pc: 0,
        roles: RegisterRoles { stack: 0, frame: 0, link: None },
        thumb_roles: None,
        link_columns: &[],
        cfa_above_stack: 0,
        frame_records: &[],
        signal_frame: None,
        has_pointer_auth: false,
    };
}

/// The registers that hold a stack together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegisterRoles {
    pub stack: u8,
    pub frame: u8,
    /// Where a call leaves the return address, unless it pushes it.
    pub link: Option<u8>,
}

/// Offsets in words from the frame pointer.
pub struct FrameRecord {
    pub caller_frame: i64,
    pub return_address: i64,
    /// The canonical frame address, if the record is the top of its frame.
    pub cfa: i64,
}

pub struct SignalFrame {
    /// The code that a handler returns to, which calls `rt_sigreturn`.
    pub trampoline: &'static [u8],
    /// Of the saved registers, from the stack pointer.
    pub offset: i64,
    /// The number of the register with an index among them.
    pub register: fn(u8) -> Option<u8>,
}

/// What a CPU's registers say about it.
#[derive(Clone, Copy, Debug)]
pub struct CpuState {
    pub registers: Registers,
    /// By privilege alone: a kernel may well run at the level of a hypervisor or of firmware.
    pub mode: Mode,
    /// The root of its page tables; 0 if there is none, or none is known.
    pub space: u64,
    pub interrupts_off: bool,
    pub special: SpecialRegisters,
}

/// The values of a [`CpuSpec`]'s special registers, as far as they could be read.
#[derive(Clone, Copy, Debug, Default)]
pub struct SpecialRegisters {
    names: &'static [&'static str],
    values: [Option<u64>; 12],
}

impl SpecialRegisters {
    fn read(names: &'static [&'static str], read: ReadRegister) -> Self {
        Self { names, values: std::array::from_fn(|index| read(names.get(index)?)) }
    }

    pub fn get(&self, name: &str) -> Option<u64> {
        self.names.iter().zip(self.values).find(|(known, _)| **known == name)?.1
    }
}

impl RegisterRoles {
    /// `None` for an architecture that cannot be unwound.
    #[inline]
    pub fn of(arch: Arch, is_thumb: bool) -> Option<Self> {
        let cpu = arch.cpu()?;
        Some(cpu.thumb_roles.filter(|_| is_thumb).unwrap_or(cpu.roles))
    }
}

impl FrameRecord {
    pub(super) const USUAL: Self = Self { caller_frame: 0, return_address: 1, cfa: 2 };
}

impl CpuState {
    /// `arch` is that of the registers' names; the CPU may be running narrower code.
    pub fn read(arch: Arch, read: ReadRegister) -> Option<Self> {
        let cpu = arch.cpu()?;
        let mut registers = Registers::new(arch, RuntimeAddress(read(cpu.special[0])?));
        for (number, name) in (0..).zip(cpu.general) {
            read(name).inspect(|&value| registers.set(number, value));
        }
        let (mode, special) = (Mode::Unknown, SpecialRegisters::read(cpu.special, read));
        let mut state = Self { registers, mode, space: 0, interrupts_off: false, special };
        (cpu.read_state)(&mut state, read);
        Some(state)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Family;

    fn state(arch: Arch, values: &[(&str, u64)]) -> CpuState {
        let read = |name: &str| values.iter().find(|it| it.0 == name).map(|it| it.1);
        CpuState::read(arch, &read).unwrap()
    }

    #[test]
    fn each_architecture_tells_a_program_and_its_page_tables() {
        let x86 = [("rip", 1), ("eflags", 0), ("cs", 0x33), ("cr0", 0x8000_0001), ("cr3", 0x5007)];
        let arm64 = [("pc", 1), ("cpsr", 0), ("ttbr0_el1", 0x0042_0000_0000_5001)];
        let arm = [("pc", 1), ("cpsr", 0x30), ("ttbr0", 0x506a)];
        let riscv = [("pc", 1), ("priv", 0), ("satp", 8 << 60 | 7 << 44 | 5)];
        let riscv64 = Arch { family: Family::RiscV, bits: 64 };
        let all: [(_, &[_]); 4] =
            [(Arch::X86_64, &x86), (Arch::ARM64, &arm64), (Arch::ARM, &arm), (riscv64, &riscv)];
        for (arch, values) in all {
            let cpu = state(arch, values);
            assert_eq!((cpu.mode, cpu.space), (Mode::User, 0x5000), "{arch}");
        }
    }

    #[test]
    fn the_status_register_tells_a_program_from_its_kernel() {
        let mode = |name, values| state(Arch::from_uname(name).unwrap(), values).mode;
        assert_eq!(mode("mips", &[("pc", 0), ("status", 0x11)]), Mode::User);
        assert_eq!(mode("mips", &[("pc", 0), ("status", 0x13)]), Mode::Kernel);
        assert_eq!(mode("ppc", &[("pc", 0), ("msr", 0xd032)]), Mode::User);
        assert_eq!(mode("ppc", &[("pc", 0), ("msr", 0x9032)]), Mode::Kernel);
        assert_eq!(mode("s390x", &[("pswa", 0), ("pswm", 0x0705_0001_8000_0000)]), Mode::User);
        assert_eq!(mode("s390x", &[("pswa", 0), ("pswm", 0x0704_c001_8000_0000)]), Mode::Kernel);
    }

    #[test]
    fn real_mode_is_firmware_at_a_linear_address() {
        let cpu =
            state(Arch::X86_64, &[("rip", 0xfff0), ("eflags", 2), ("cs", 0xf000), ("cr0", 0)]);
        assert_eq!((cpu.mode, cpu.registers.pc.0), (Mode::Firmware, 0xf_fff0));
        // A stub may send a segment as 64 bits.
        let cpu = state(Arch::X86_64, &[("rip", 0xfff0), ("eflags", 2), ("cs", !0), ("cr0", 0)]);
        assert_eq!(cpu.registers.pc.0, 0x10_ffe0);
    }

    #[test]
    fn an_unprivileged_cortex_m_is_in_the_kernel_while_it_handles_an_exception() {
        let mode = |status| state(Arch::ARM, &[("pc", 0), ("xpsr", status), ("control", 3)]).mode;
        assert_eq!([mode(1 << 24), mode(1 << 24 | 15)], [Mode::User, Mode::Kernel]);
    }
}
