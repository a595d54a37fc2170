//! The headers that a kernel comes behind.

use kernray_model::Family;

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

    /// The word size is left to the symbol table.
    pub fn family(self) -> Option<Family> {
        match self {
            Self::ZImage | Self::Arm64 | Self::UImage { arch: 2 | 22 } => Some(Family::Arm),
            Self::BzImage | Self::UImage { arch: 3 | 24 } => Some(Family::X86),
            Self::UImage { arch: 7 } => Some(Family::PowerPc),
            Self::S390 | Self::UImage { arch: 8 } => Some(Family::S390),
            Self::RiscV | Self::UImage { arch: 26 } => Some(Family::RiscV),
            Self::EfiZboot | Self::UImage { .. } => None,
        }
    }
}
