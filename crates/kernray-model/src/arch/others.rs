//! The families whose code can be named, but whose registers are not known.

use super::{ArchSpec, FamilySpec, LinuxLayout};

pub(super) const SPARC: FamilySpec = named(&["sparc"], ("sparc", &[2, 18]), ("sparc64", &[43]));
pub(super) const UNKNOWN: FamilySpec = named(&[], ("unknown", &[0]), ("unknown", &[0]));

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
