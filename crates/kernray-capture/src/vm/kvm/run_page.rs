//! `struct kvm_run`, the page that each vCPU shares with its VMM.

use std::ops::Range;

use kernray_model::Arch;
use kernray_model::arch::PageTables;

use crate::vm::Cpu;

/// Of `kvm_valid_regs`, whose bits ask KVM to store registers in the page at each exit.
pub const VALID_REGS: usize = 288;
/// Of `kvm_dirty_regs`, whose bits make KVM load them. Only the VMM may write it.
pub const DIRTY_REGS: usize = 296;

/// A kind of register: its bit in those two words, and where it is stored.
pub struct Class {
    pub bit: u8,
    pub bytes: Range<usize>,
}

pub const GENERAL: Class = Class { bit: 1, bytes: 304..448 };
pub const SYSTEM: Class = Class { bit: 2, bytes: 448..760 };
pub const BOTH: u8 = GENERAL.bit | SYSTEM.bit;

const EXIT_REASON: usize = 8;
const FLAGS: usize = 14;
/// A union, by the exit's reason.
const EXIT: usize = 32;
const EXIT_HLT: u64 = 5;
const EXIT_INTR: u64 = 10;

const GENERAL_NAMES: [&str; 18] = [
    "rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rsp", "rbp", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15", "rip", "eflags",
];

// In `struct kvm_sregs`.
const CS: usize = 448;
const FS: usize = 520;
const GS: usize = 544;
const SS: usize = 568;
const TR: usize = 592;
const GDT: usize = 640;
const IDT: usize = 656;
const CR0: usize = 672;
const CR2: usize = 680;
const CR3: usize = 688;
const CR4: usize = 696;
const EFER: usize = 712;

// In `struct kvm_segment`, after its base. The flags take a byte each.
const LIMIT: usize = 8;
const SELECTOR: usize = 12;
const ATTRIBUTES: usize = 14;

/// A copy of as much of the page as we use.
#[derive(Clone)]
pub struct RunPage(pub [u8; Self::LEN]);

/// A descriptor as it should lie in the guest's GDT.
#[derive(Clone, Copy)]
pub struct Descriptor {
    pub address: u64,
    value: u64,
}

impl RunPage {
    pub const LEN: usize = SYSTEM.bytes.end;
    pub const ZERO: Self = Self([0; _]);

    fn field(&self, offset: usize, len: usize) -> u64 {
        let mut bytes = [0; 8];
        bytes[..len].copy_from_slice(&self.0[offset..offset + len]);
        u64::from_le_bytes(bytes)
    }

    fn word(&self, offset: usize) -> u64 {
        self.field(offset, 8)
    }

    fn register(&self, name: &str) -> Option<u64> {
        let general = || GENERAL_NAMES.iter().position(|&it| it == name);
        Some(match name {
            "cs" => self.field(CS + SELECTOR, 2),
            "ss" => self.field(SS + SELECTOR, 2),
            "fs_base" => self.word(FS),
            "gs_base" => self.word(GS),
            "tr_base" => self.word(TR),
            "gdt_base" => self.word(GDT),
            "idt_base" => self.word(IDT),
            "cr0" => self.word(CR0),
            "cr2" => self.word(CR2),
            "cr3" => self.word(CR3),
            "cr4" => self.word(CR4),
            "efer" => self.word(EFER),
            _ => self.word(GENERAL.bytes.start + 8 * general()?),
        })
    }

    pub fn cpu(&self, index: u32) -> Option<Cpu> {
        Cpu::read(index, Arch::X86_64, false, &|name| Some((self.register(name)?, 8)))
    }

    /// Whether the VMM keeps values there, which it has not asked KVM to store.
    pub fn has_staged(&self, Class { bit, bytes }: &Class) -> bool {
        let has_values = self.0[bytes.clone()].iter().any(|&byte| byte != 0);
        self.0[VALID_REGS] & bit == 0 && (has_values || self.0[DIRTY_REGS] & bit != 0)
    }

    /// `None` while paging is off.
    pub fn page_tables(&self) -> Option<PageTables> {
        PageTables::of_x86(self.word(CR0), self.word(CR3), self.word(CR4), self.word(EFER))
    }

    /// In system management mode, and while a nested guest runs, physical addresses mean other
    /// memory. KVM tells of the latter from Linux 6.10 on.
    pub fn has_other_memory(&self) -> bool {
        const SMM: u64 = 1;
        const NESTED_GUEST: u64 = 4;
        self.field(FLAGS, 2) & (SMM | NESTED_GUEST) != 0
    }

    /// That of the code segment, which the CPU has loaded from the GDT.
    pub fn code_descriptor(&self) -> Option<Descriptor> {
        const IN_LDT: u64 = 4;
        let (selector, base) = (self.field(CS + SELECTOR, 2), self.word(CS));
        let offset = selector & !7;
        if offset == 0 || selector & IN_LDT != 0 || offset + 7 > self.field(GDT + LIMIT, 2) {
            return None;
        }
        let [kind, present, dpl, db, s, l, g] =
            std::array::from_fn(|index| self.field(CS + ATTRIBUTES + index, 1));
        let limit = self.field(CS + LIMIT, 4) >> if g == 1 { 12 } else { 0 };
        let value = (limit & 0xffff | (limit >> 16 & 15) << 48)
            | ((base & 0xff_ffff) << 16 | (base >> 24 & 0xff) << 56)
            | (kind << 40 | s << 44 | dpl << 45 | present << 47 | l << 53 | db << 54);
        Some(Descriptor { address: self.word(GDT).wrapping_add(offset), value })
    }

    /// Without an interrupt controller in the kernel, a halted vCPU waits in its VMM.
    pub fn has_exited_to_halt(&self) -> bool {
        self.field(EXIT_REASON, 4) == EXIT_HLT
    }

    pub fn has_exited(&self) -> bool {
        self.field(EXIT_REASON, 4) != 0
    }

    pub fn was_interrupted(&self) -> bool {
        self.field(EXIT_REASON, 4) == EXIT_INTR
    }

    /// Why KVM last returned to the VMM. A device's address is rounded down to its page.
    pub fn exit_reason(&self) -> String {
        let direction = |offset| if self.field(offset, 1) == 0 { "read" } else { "write" };
        let name = match self.field(EXIT_REASON, 4) {
            2 => return format!("port {:#x} {}", self.field(EXIT + 2, 2), direction(EXIT)),
            6 => return format!("MMIO {:#x} {}", self.word(EXIT) & !0xfff, direction(EXIT + 20)),
            29 => return format!("MSR {:#x} read", self.field(EXIT + 12, 4)),
            30 => return format!("MSR {:#x} write", self.field(EXIT + 12, 4)),
            1 => "exception",
            3 => "hypercall",
            4 => "debug",
            EXIT_HLT => "halt",
            7 => "interrupt window",
            8 => "shutdown",
            9 => "failed entry",
            EXIT_INTR => "signal",
            11 | 12 => "TPR",
            17 => "internal error",
            24 => "system event",
            26 => "IOAPIC EOI",
            27 => "Hyper-V",
            31 => "dirty ring full",
            33 => "bus lock",
            34 => "Xen",
            other => return format!("reason {other}"),
        };
        name.into()
    }
}

impl Descriptor {
    /// KVM does not report the accessed, available and granularity bits as they lie in memory.
    pub fn matches(&self, found: u64) -> bool {
        const UNRELIABLE: u64 = 1 << 40 | 1 << 52 | 1 << 55;
        (found ^ self.value) & !UNRELIABLE == 0
    }
}
