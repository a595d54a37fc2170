//! What a CPU's registers say about it, on each architecture.

use kernray_formats::stream::wire::Mode;
use kernray_model::unwind::Registers;
use kernray_model::{Arch, Family};

/// One CPU at the moment of a sample.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    pub index: u32,
    pub registers: Registers,
    /// By privilege alone: a kernel may well run at the level of a hypervisor or of firmware.
    pub mode: Mode,
    /// The root of its page tables; 0 if there is none, or none is known.
    pub space: u64,
    pub interrupts_off: bool,
    pub idle: bool,
    /// How far past the program counter the sampled instruction lies, with no branch between.
    pub ahead: u64,
    /// How many units the sample stands for; 0 for the header's weight.
    pub weight: u64,
}

/// Reads a register by its name in GDB's target descriptions, in lower case.
type Read<'a> = &'a dyn Fn(&str) -> Option<u64>;

// The general registers, in the order of their DWARF numbers.
const X86_64: &[&str] = &[
    "rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15",
];
const I386: &[&str] = &["eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi"];
const ARM: &[&str] =
    &["r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "r12", "sp", "lr"];
const ARM64: &[&str] = &[
    "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14",
    "x15", "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27",
    "x28", "x29", "x30", "sp",
];
const RISCV: &[&str] = &[
    "zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "fp", "s1", "a0", "a1", "a2", "a3", "a4",
    "a5", "a6", "a7", "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11", "t3", "t4",
    "t5", "t6",
];

impl Cpu {
    /// One of which nothing else is known.
    pub fn at(index: u32, registers: Registers) -> Self {
        let (mode, interrupts_off, idle) = (Mode::Unknown, false, false);
        Self { index, registers, mode, space: 0, interrupts_off, idle, ahead: 0, weight: 0 }
    }

    /// The general registers in the order of their DWARF numbers, if `arch` can be sampled.
    pub fn general_registers(arch: Arch) -> Option<&'static [&'static str]> {
        match (arch.family, arch.bits) {
            (Family::X86, 64) => Some(X86_64),
            (Family::X86, _) => Some(I386),
            (Family::Arm, 64) => Some(ARM64),
            (Family::Arm, _) => Some(ARM),
            (Family::RiscV, _) => Some(RISCV),
            _ => None,
        }
    }

    /// The other registers that [`Cpu::read`] asks for. It needs only the program counter.
    pub fn special_registers(arch: Arch) -> &'static [&'static str] {
        match (arch.family, arch.bits) {
            (Family::X86, _) => &["rip", "eip", "eflags", "cs", "cr0", "cr3", "efer"],
            (Family::Arm, 64) => &["pc", "cpsr", "ttbr0_el1"],
            (Family::Arm, _) => &["pc", "cpsr", "ttbr0", "xpsr", "psp", "control", "primask"],
            _ => &["pc", "priv", "satp", "mstatus"],
        }
    }

    /// `arch` is that of the registers' names; the CPU may be running narrower code.
    pub fn read(index: u32, arch: Arch, read: Read) -> Option<Self> {
        let pc = ["pc", "rip", "eip"].into_iter().find_map(read)?;
        let mut registers = Registers::new(arch, pc);
        for (number, name) in (0..).zip(Self::general_registers(arch)?) {
            if let Some(value) = read(name) {
                registers.set(number, value);
            }
        }
        let mut cpu = Self::at(index, registers);
        match (arch.family, arch.bits) {
            (Family::X86, _) => cpu.read_x86(read),
            (Family::Arm, 64) => cpu.read_arm64(read),
            (Family::Arm, _) if read("xpsr").is_some() => cpu.read_cortex_m(read),
            (Family::Arm, _) => cpu.read_arm(read),
            _ => cpu.read_riscv(read),
        }
        Some(cpu)
    }

    fn read_x86(&mut self, read: Read) {
        const INTERRUPTS_ON: u64 = 1 << 9;
        const VIRTUAL_8086: u64 = 1 << 17;
        const PROTECTED: u64 = 1;
        const PAGING: u64 = 1 << 31;
        const LONG_MODE: u64 = 1 << 10;
        const TABLE: u64 = 0x000f_ffff_ffff_f000;

        let (Some(flags), Some(segment)) = (read("eflags"), read("cs")) else { return };
        let control = read("cr0").unwrap_or(PROTECTED);
        self.interrupts_off = flags & INTERRUPTS_ON == 0;
        let is_user = segment & 3 == 3 || flags & VIRTUAL_8086 != 0;
        self.mode = if is_user { Mode::User } else { Mode::Kernel };
        self.space = read("cr3").filter(|_| control & PAGING != 0).unwrap_or(0) & TABLE;

        if control & PROTECTED == 0 {
            // Segmented stacks are not followed, so the registers are left out.
            let address = (segment << 4) + (self.registers.pc & 0xffff);
            (self.mode, self.registers) = (Mode::Firmware, Registers::new(Arch::I386, address));
        } else if self.registers.arch.bits == 64 && read("efer").is_some_and(|e| e & LONG_MODE == 0)
        {
            self.registers = Registers::new(Arch::I386, self.registers.pc);
            let wide_names = ["rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi"];
            for (number, name) in (0..).zip(wide_names) {
                self.registers.set(number, read(name).unwrap_or(0) & 0xffff_ffff);
            }
        }
    }

    fn read_arm64(&mut self, read: Read) {
        const IS_32_BIT: u64 = 1 << 4;
        const TABLE: u64 = 0x0000_ffff_ffff_fffe;

        let Some(status) = read("cpsr") else { return };
        self.space = read("ttbr0_el1").unwrap_or(0) & TABLE;
        self.interrupts_off = status & 1 << 7 != 0;
        self.mode = match status >> 2 & 3 {
            0 => Mode::User,
            1 => Mode::Kernel,
            2 => Mode::Hypervisor,
            _ => Mode::Firmware,
        };
        if status & IS_32_BIT != 0 {
            // The general registers are stale while 32-bit code runs.
            self.registers = Registers::new(Arch::ARM, self.registers.pc);
            self.mode = arm_mode(status);
        }
    }

    fn read_arm(&mut self, read: Read) {
        let Some(status) = read("cpsr") else { return };
        self.mode = arm_mode(status);
        self.registers.is_thumb = status & 1 << 5 != 0;
        self.interrupts_off = status & 1 << 7 != 0;
        self.space = read("ttbr0").unwrap_or(0) & 0xffff_ff80;
    }

    fn read_cortex_m(&mut self, read: Read) {
        let is_in_handler = read("xpsr").is_some_and(|status| status & 0x1ff != 0);
        let is_set = |name| read(name).is_some_and(|value| value & 1 != 0);
        self.mode = if is_set("control") && !is_in_handler { Mode::User } else { Mode::Kernel };
        self.interrupts_off = is_set("primask");
        self.registers.is_thumb = true;
        self.registers.process_stack = read("psp");
    }

    fn read_riscv(&mut self, read: Read) {
        let is_clear = |bit: u32| read("mstatus").is_some_and(|status| status >> bit & 1 == 0);
        (self.mode, self.interrupts_off) = match read("priv").map(|level| level & 3) {
            Some(0) => (Mode::User, false),
            Some(3) => (Mode::Firmware, is_clear(3)),
            Some(_) => (Mode::Kernel, is_clear(1)),
            None => (Mode::Unknown, false),
        };
        let page_bits = if self.registers.arch.bits == 64 { 44 } else { 22 };
        self.space = (read("satp").unwrap_or(0) & ((1 << page_bits) - 1)) << 12;
    }
}

fn arm_mode(status: u64) -> Mode {
    match status & 0x1f {
        0x10 => Mode::User,
        0x16 => Mode::Firmware,
        0x1a => Mode::Hypervisor,
        _ => Mode::Kernel,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RISCV64: Arch = Arch { family: Family::RiscV, bits: 64 };

    fn cpu(arch: Arch, values: &[(&str, u64)]) -> Cpu {
        let read = |name: &str| values.iter().find(|it| it.0 == name).map(|it| it.1);
        Cpu::read(0, arch, &read).unwrap()
    }

    #[test]
    fn each_architecture_tells_a_program_and_its_page_tables() {
        let x86 = [("rip", 1), ("eflags", 0), ("cs", 0x33), ("cr0", 0x8000_0001), ("cr3", 0x5007)];
        let arm64 = [("pc", 1), ("cpsr", 0), ("ttbr0_el1", 0x0042_0000_0000_5001)];
        let arm = [("pc", 1), ("cpsr", 0x30), ("ttbr0", 0x506a)];
        let riscv = [("pc", 1), ("priv", 0), ("satp", 8 << 60 | 7 << 44 | 5)];
        let all: [(_, &[_]); 4] =
            [(Arch::X86_64, &x86), (Arch::ARM64, &arm64), (Arch::ARM, &arm), (RISCV64, &riscv)];
        for (arch, values) in all {
            let cpu = cpu(arch, values);
            assert_eq!((cpu.mode, cpu.space), (Mode::User, 0x5000), "{arch}");
        }
    }

    #[test]
    fn real_mode_is_firmware_at_a_linear_address() {
        let cpu = cpu(Arch::X86_64, &[("rip", 0xfff0), ("eflags", 2), ("cs", 0xf000), ("cr0", 0)]);
        assert_eq!((cpu.mode, cpu.registers.pc), (Mode::Firmware, 0xf_fff0));
    }

    #[test]
    fn an_unprivileged_cortex_m_is_in_the_kernel_while_it_handles_an_exception() {
        let mode = |status| cpu(Arch::ARM, &[("pc", 0), ("xpsr", status), ("control", 3)]).mode;
        assert_eq!([mode(1 << 24), mode(1 << 24 | 15)], [Mode::User, Mode::Kernel]);
    }
}
