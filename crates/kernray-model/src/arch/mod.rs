//! The plain facts of each architecture, in a module for each family.
//!
//! Other code asks for a fact and does not match on the family. A new family is a variant of
//! [`Family`] and a [`FamilySpec`], whose fields are what it must supply.

pub mod arm;
mod cpu;
mod linux;
mod loongarch;
mod mips;
mod others;
mod paging;
mod pointer_auth;
mod powerpc;
mod riscv;
mod s390;
mod x86;

use std::fmt;

use crate::RuntimeAddress;

pub use self::cpu::{
    CpuSpec, CpuState, FrameRecord, ReadRegister, RegisterOrder, RegisterRoles, SignalFrame,
    SpecialRegisters,
};
pub use self::linux::LinuxLayout;
pub use self::paging::PageTables;

/// Instruction sets that share a machine: a host runs guests and programs of its own family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    X86,
    Arm,
    RiscV,
    S390,
    PowerPc,
    Mips,
    LoongArch,
    Sparc,
    /// Stands for any other while it is sampled. No file or recording is said to be of it.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Arch {
    pub family: Family,
    pub bits: u8,
}

struct FamilySpec {
    /// How the output of `uname -m` and GDB's names begin.
    prefixes: &'static [&'static str],
    thumb_bit: u64,
    linux: LinuxLayout,
    bits32: ArchSpec,
    bits64: ArchSpec,
}

struct ArchSpec {
    name: &'static str,
    /// The values of ELF's `e_machine`, the usual one first.
    elf_machines: &'static [u16],
    cpu: Option<CpuSpec>,
}

impl Family {
    pub const ALL: [Self; 8] = {
        use Family::*;
        [X86, Arm, RiscV, S390, PowerPc, Mips, LoongArch, Sparc]
    };

    #[inline]
    const fn spec(self) -> &'static FamilySpec {
        match self {
            Self::X86 => &x86::FAMILY,
            Self::Arm => &arm::FAMILY,
            Self::RiscV => &riscv::FAMILY,
            Self::S390 => &s390::FAMILY,
            Self::PowerPc => &powerpc::FAMILY,
            Self::Mips => &mips::FAMILY,
            Self::LoongArch => &loongarch::FAMILY,
            Self::Sparc => &others::SPARC,
            Self::Unknown => &others::UNKNOWN,
        }
    }

    pub fn from_elf_machine(machine: u16) -> Option<Self> {
        Some(Arch::all().find(|arch| arch.spec().elf_machines.contains(&machine))?.family)
    }

    /// The bit of a code address that selects an instruction set, or 0. Thumb code has odd return
    /// addresses, and in some lists odd symbols too.
    #[inline]
    pub fn thumb_bit(self) -> u64 {
        self.spec().thumb_bit
    }
}

impl Arch {
    pub const X86_64: Self = Self { family: Family::X86, bits: 64 };
    pub const I386: Self = Self { family: Family::X86, bits: 32 };
    pub const ARM64: Self = Self { family: Family::Arm, bits: 64 };
    pub const ARM: Self = Self { family: Family::Arm, bits: 32 };
    pub const UNKNOWN: Self = Self { family: Family::Unknown, bits: 64 };

    /// Each family's 64-bit member comes before its 32-bit one.
    pub fn all() -> impl Iterator<Item = Self> {
        Family::ALL.into_iter().flat_map(|family| [64, 32].map(|bits| Self { family, bits }))
    }

    #[inline]
    fn spec(self) -> &'static ArchSpec {
        let family = self.family.spec();
        if self.bits == 64 { &family.bits64 } else { &family.bits32 }
    }

    /// Reads what `uname -m` prints, or GDB's name for an architecture.
    pub fn from_uname(name: &str) -> Option<Self> {
        let is_its = |it: &Family| it.spec().prefixes.iter().any(|it| name.starts_with(it));
        let family = Family::ALL.into_iter().find(is_its)?;
        Some(Self { family, bits: if name.contains("64") || name == "s390x" { 64 } else { 32 } })
    }

    pub fn elf_machine(self) -> u16 {
        self.spec().elf_machines[0]
    }

    /// `None` if its code can be named, but its registers are not known.
    #[inline]
    pub fn cpu(self) -> Option<&'static CpuSpec> {
        self.spec().cpu.as_ref()
    }

    /// Whether the lowest bit of a code address selects the Thumb instruction set.
    #[inline]
    pub fn has_thumb(self) -> bool {
        self.cpu().is_some_and(|cpu| cpu.thumb_roles.is_some())
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.spec().name)
    }
}
