//! Architectures as a header spells them: by ELF's machine number and a word size.

use kernray_model::{Arch, Family};

use super::wire::Header;

/// A host recorder's header to start from: little-endian, with times in nanoseconds.
pub fn header_for(arch: Arch) -> Header<'static> {
    Header {
        machine: arch.elf_machine(),
        word_bits: arch.bits,
        clock_hz: 1_000_000_000,
        clock_bits: 64,
        weight: 1,
        ..Header::default()
    }
}

pub fn arch_of(header: &Header) -> Option<Arch> {
    let family = Family::from_elf_machine(header.machine)?;
    matches!(header.word_bits, 32 | 64).then_some(Arch { family, bits: header.word_bits })
}
