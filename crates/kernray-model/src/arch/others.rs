//! The families whose code can be named, but whose registers are not known.

use super::{ArchSpec, FamilySpec, LinuxLayout};

pub(super) const S390: FamilySpec = FamilySpec {
    linux: LinuxLayout {
        symbols: &[b"pgm_check_handler"],
        has_own_address_space: true,
        module_has_leading_table: true,
        ..LinuxLayout::GENERIC
    },
    ..named(&["s390"], ("s390", &[22]), ("s390x", &[22]))
};
pub(super) const POWERPC: FamilySpec = named(&["ppc", "powerpc"], ("ppc", &[20]), ("ppc64", &[21]));
pub(super) const MIPS: FamilySpec = named(&["mips"], ("mips", &[8]), ("mips64", &[8]));
pub(super) const LOONGARCH: FamilySpec =
    named(&["loongarch"], ("loongarch32", &[258]), ("loongarch64", &[258]));
pub(super) const SPARC: FamilySpec = named(&["sparc"], ("sparc", &[2, 18]), ("sparc64", &[43]));

type Identity = (&'static str, &'static [u16]);

const fn named(prefixes: &'static [&str], bits32: Identity, bits64: Identity) -> FamilySpec {
    FamilySpec {
        prefixes,
        thumb_bit: 0,
        linux: LinuxLayout::GENERIC,
        bits32: ArchSpec { name: bits32.0, elf_machines: bits32.1, cpu: None },
        bits64: ArchSpec { name: bits64.0, elf_machines: bits64.1, cpu: None },
    }
}
