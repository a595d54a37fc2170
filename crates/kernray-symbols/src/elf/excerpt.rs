//! A piece of a program, in the form of a whole ELF file.

use std::sync::OnceLock;

use kernray_files::Blob;
use kernray_model::{Arch, LinkAddress};
use object::{Endianness, elf};

use super::{Elf, Section};

/// A section's address and contents.
pub type Part<'a> = (LinkAddress, &'a [u8]);

impl Elf {
    /// Of a little-endian program. `entry` is its entry point, if that lies in this code.
    pub fn excerpt(
        arch: Arch,
        text: Part,
        eh_frame: Option<Part>,
        entry: Option<LinkAddress>,
    ) -> Self {
        let mut bytes = Vec::new();
        let mut section = |name: &str, flags, (address, contents): Part| {
            let (name, offset, size) = (name.into(), bytes.len() as u64, contents.len() as u64);
            bytes.extend_from_slice(contents);
            let kind = elf::SHT_PROGBITS;
            Section { name, kind, flags, address, offset, size, align: 1, link: 0, info: 0 }
        };
        let mut sections = vec![section(".text", elf::SHF_ALLOC | elf::SHF_EXECINSTR, text)];
        sections.extend(eh_frame.map(|part| section(".eh_frame", elf::SHF_ALLOC, part)));
        Self {
            blob: Blob::Memory(bytes),
            endian: Endianness::Little,
            bits: arch.bits,
            family: Some(arch.family),
            is_relocatable: false,
            is_hosted: true,
            build_id: None,
            entry: entry.unwrap_or_default(),
            sections,
            segments: Vec::new(),
            overlays: OnceLock::new(),
            may_be_folded: OnceLock::new(),
        }
    }
}
