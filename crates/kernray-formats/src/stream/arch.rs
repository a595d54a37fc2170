//! Architectures as a header spells them: by ELF's machine number and a word size.

use kernray_model::{Arch, Family};

use super::wire::Header;

/// Each family's numbers for 32 and 64 bits.
const MACHINES: [(Family, u16, u16); 8] = [
    (Family::X86, 3, 62),
    (Family::Arm, 40, 183),
    (Family::RiscV, 243, 243),
    (Family::S390, 22, 22),
    (Family::PowerPc, 20, 21),
    (Family::Mips, 8, 8),
    (Family::LoongArch, 258, 258),
    (Family::Sparc, 2, 43),
];

/// A host recorder's header to start from: little-endian, with times in nanoseconds.
pub fn header_for(arch: Arch) -> Header<'static> {
    let machine = MACHINES
        .iter()
        .find(|(family, ..)| *family == arch.family)
        .map_or(0, |&(_, narrow, wide)| if arch.bits == 64 { wide } else { narrow });
    Header {
        machine,
        word_bits: arch.bits,
        clock_hz: 1_000_000_000,
        clock_bits: 64,
        weight: 1,
        ..Header::default()
    }
}

pub fn arch_of(header: &Header) -> Option<Arch> {
    let &(family, ..) =
        MACHINES.iter().find(|(_, narrow, wide)| [narrow, wide].contains(&&header.machine))?;
    matches!(header.word_bits, 32 | 64).then_some(Arch { family, bits: header.word_bits })
}
