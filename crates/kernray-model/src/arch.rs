use std::fmt;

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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Arch {
    pub family: Family,
    pub bits: u8,
}

impl Arch {
    pub const X86_64: Self = Self { family: Family::X86, bits: 64 };
    pub const I386: Self = Self { family: Family::X86, bits: 32 };
    pub const ARM64: Self = Self { family: Family::Arm, bits: 64 };
    pub const ARM: Self = Self { family: Family::Arm, bits: 32 };

    /// Reads what `uname -m` prints.
    pub fn from_uname(name: &str) -> Option<Self> {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let family = match name {
            _ if starts(&["x86", "amd64", "i386", "i486", "i586", "i686"]) => Family::X86,
            _ if starts(&["arm", "aarch64"]) => Family::Arm,
            _ if starts(&["riscv"]) => Family::RiscV,
            _ if starts(&["s390"]) => Family::S390,
            _ if starts(&["ppc", "powerpc"]) => Family::PowerPc,
            _ if starts(&["mips"]) => Family::Mips,
            _ if starts(&["loongarch"]) => Family::LoongArch,
            _ if starts(&["sparc"]) => Family::Sparc,
            _ => return None,
        };
        Some(Self { family, bits: if name.contains("64") || name == "s390x" { 64 } else { 32 } })
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (narrow, wide) = match self.family {
            Family::X86 => ("i386", "x86-64"),
            Family::Arm => ("32-bit ARM", "arm64"),
            Family::RiscV => ("riscv32", "riscv64"),
            Family::S390 => ("s390", "s390x"),
            Family::PowerPc => ("ppc", "ppc64"),
            Family::Mips => ("mips", "mips64"),
            Family::LoongArch => ("loongarch32", "loongarch64"),
            Family::Sparc => ("sparc", "sparc64"),
        };
        f.write_str(if self.bits == 64 { wide } else { narrow })
    }
}
