//! The headers that a kernel comes behind.

use object::{Architecture, File, Object, ObjectSegment};

const U_BOOT_HEADER: usize = 64;

#[derive(Clone, Copy)]
pub enum Container {
    BzImage,
    ZImage,
    Arm64,
    RiscV,
    S390,
    EfiZboot,
    UImage { arch: u8 },
}

impl Container {
    pub fn detect(head: &[u8]) -> Option<Self> {
        let has = |at: usize, magic: &[u8]| head.get(at..).is_some_and(|it| it.starts_with(magic));
        Some(match head {
            [0x7f, b'E', b'L', b'F', ..] => return None,
            [0x27, 0x05, 0x19, 0x56, ..] => Self::UImage { arch: *head.get(29)? },
            [b'M', b'Z', _, _, b'z', b'i', b'm', b'g', ..] => Self::EfiZboot,
            _ if has(0x1fe, b"\x55\xaa") && has(0x202, b"HdrS") => Self::BzImage,
            _ if has(0x24, b"\x18\x28\x6f\x01") || has(0x24, b"\x01\x6f\x28\x18") => Self::ZImage,
            _ if has(0x38, b"ARM\x64") => Self::Arm64,
            _ if has(0x38, b"RSC\x05") || has(0x30, b"RISCV\0\0\0") => Self::RiscV,
            // The channel commands that load the rest from a card reader.
            _ if has(8, b"\x02\0\0\x18\x60\0\0\x50\x02\0\0\x68\x60\0\0\x50") => Self::S390,
            _ => return None,
        })
    }

    /// The image without any header that is not loaded with it.
    pub fn body(self, image: &[u8]) -> &[u8] {
        match self {
            Self::UImage { .. } => image.get(U_BOOT_HEADER..).unwrap_or_default(),
            _ => image,
        }
    }

    /// The processor family. Word size is left to the symbol table.
    pub fn machine(self) -> Option<Architecture> {
        match self {
            Self::ZImage | Self::UImage { arch: 2 } => Some(Architecture::Arm),
            Self::BzImage | Self::UImage { arch: 3 | 24 } => Some(Architecture::X86_64),
            Self::UImage { arch: 7 } => Some(Architecture::PowerPc64),
            Self::S390 | Self::UImage { arch: 8 } => Some(Architecture::S390x),
            Self::Arm64 | Self::UImage { arch: 22 } => Some(Architecture::Aarch64),
            Self::RiscV | Self::UImage { arch: 26 } => Some(Architecture::Riscv64),
            Self::EfiZboot | Self::UImage { .. } => None,
        }
    }
}

pub fn uname(machine: Architecture, bits: u8) -> Option<&'static str> {
    match (machine, bits) {
        (Architecture::X86_64, 64) => Some("x86_64"),
        (Architecture::X86_64 | Architecture::I386, 32) => Some("i686"),
        (Architecture::Arm, 32) => Some("arm"),
        (Architecture::Aarch64, 64) => Some("aarch64"),
        (Architecture::Riscv64, 64) => Some("riscv64"),
        (Architecture::S390x, 64) => Some("s390x"),
        (Architecture::PowerPc64, 64) => Some("ppc64"),
        _ => None,
    }
}

pub struct Elf<'a>(File<'a>);

impl<'a> Elf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        File::parse(bytes).ok().map(Self)
    }

    pub fn machine(&self) -> Architecture {
        self.0.architecture()
    }

    pub fn bits(&self) -> u8 {
        if self.0.is_64() { 64 } else { 32 }
    }

    pub fn build_id(&self) -> Option<&'a [u8]> {
        self.0.build_id().ok()?
    }

    /// Where the byte at a file offset is linked.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.0.segments().find_map(|segment| {
            let (start, len) = segment.file_range();
            segment.address().checked_add(offset.checked_sub(start).filter(|&into| into < len)?)
        })
    }
}
