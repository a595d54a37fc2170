//! The bytes of a file's DWARF.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use gimli::{DwarfSections, EndianSlice, Reader, RunTimeEndian, SectionId};
use kernray_files::{Blob, under};
use kernray_model::BuildId;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{DwarfError, Result};
use crate::elf::Elf;

pub type Slice<'a> = EndianSlice<'a, RunTimeEndian>;

/// The sections that every unit refers to. They are small enough to read whole.
const SHARED: [SectionId; 8] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

pub struct Sections {
    pub endian: RunTimeEndian,
    pub info: UnitSection,
    pub line: UnitSection,
    shared: DwarfSections<Vec<u8>>,
}

/// A section of units that each start with their length. It is left in its file where it can be.
pub struct UnitSection {
    blob: Blob,
    endian: RunTimeEndian,
    offsets: OnceLock<Vec<u64>>,
}

impl Sections {
    pub fn read(elf: &Elf) -> Result<Self> {
        let endian = elf.dwarf_endian();
        let units = |id| UnitSection::open(elf, id, endian);
        let shared =
            || SHARED.par_iter().map(|&id| Ok((id, whole(elf, id.name())?))).collect::<Result<_>>();
        let (info, (line, shared)) = rayon::join(
            || units(SectionId::DebugInfo),
            || rayon::join(|| units(SectionId::DebugLine), shared),
        );
        let mut shared: FxHashMap<_, _> = shared?;
        let shared = DwarfSections::load(|id| Result::Ok(shared.remove(&id).unwrap_or_default()))?;
        Ok(Self { endian, info: info?, line: line?, shared })
    }

    /// All but `.debug_info` and `.debug_line`.
    pub fn shared<'a>(&'a self, supplement: Option<&'a Self>) -> gimli::Dwarf<Slice<'a>> {
        let supplement = supplement.map(|supplement| &supplement.shared);
        self.shared.borrow_with_sup(supplement, |bytes| Slice::new(bytes, self.endian))
    }
}

/// Empty if there is no such section.
pub fn whole(elf: &Elf, name: &str) -> Result<Vec<u8>> {
    let Some(section) = elf.debug_section(name) else { return Ok(Vec::new()) };
    let unreadable = || DwarfError::Damaged(format!("{} cannot be read", section.name));
    let mut bytes = elf.uncompressed(section).ok_or_else(unreadable)?;
    elf.relocate(section, &mut bytes).map_err(DwarfError::Incomplete)?;
    Ok(bytes)
}

impl UnitSection {
    fn open(elf: &Elf, id: SectionId, endian: RunTimeEndian) -> Result<Self> {
        let plain = elf.debug_section(id.name()).filter(|section| !section.is_compressed());
        let blob = match plain.zip(elf.on_disk()).filter(|_| !elf.is_relocatable) {
            Some((section, file)) => file.slice(section.offset, section.size)?,
            None => Blob::Memory(whole(elf, id.name())?),
        };
        Ok(Self { blob, endian, offsets: OnceLock::new() })
    }

    /// The size of the unit at an offset, and that of the field which states it.
    fn measure(&self, offset: u64) -> Result<(u64, u64)> {
        let head = self.blob.read(offset, self.blob.len().saturating_sub(offset).min(12))?;
        let (length, format) = Slice::new(&head, self.endian).read_initial_length()?;
        let field = u64::from(format.initial_length_size());
        Ok((field.saturating_add(length as u64), field))
    }

    pub fn unit(&self, offset: u64) -> Result<Vec<u8>> {
        Ok(self.blob.read(offset, self.measure(offset)?.0)?)
    }

    /// The start of a unit, made to look like a whole one.
    pub fn unit_head(&self, offset: u64) -> Result<Vec<u8>> {
        const MOST: u64 = 8 << 10;
        let (size, field) = self.measure(offset)?;
        let mut bytes = self.blob.read(offset, size.min(MOST))?;
        if size > MOST {
            let length = &mut bytes[if field == 4 { 0..4 } else { 4..12 }];
            length.copy_from_slice(&(MOST - field).to_le_bytes()[..length.len()]);
            if self.endian == RunTimeEndian::Big {
                length.reverse();
            }
        }
        Ok(bytes)
    }

    /// Where each unit starts, as far as they can be followed.
    pub fn offsets(&self) -> &[u64] {
        let next = |&offset: &u64| offset.checked_add(self.measure(offset).ok()?.0);
        let starts = std::iter::successors(Some(0), next);
        self.offsets.get_or_init(|| starts.take_while(|&it| it < self.blob.len()).collect())
    }
}

/// The file that `.gnu_debugaltlink` names. An absolute path may be meant from the root of an
/// unpacked package, or of a copy of another machine's files.
pub fn supplement(path: &Path, elf: &Elf) -> Option<Elf> {
    let link = elf.data(elf.section(".gnu_debugaltlink")?)?;
    let (name, id) = link.split_at(memchr::memchr(0, &link)?);
    let (name, id) = (str::from_utf8(name).ok()?, BuildId::new(&id[1..])?);
    let path = path.canonicalize().ok()?;
    let in_roots = path.ancestors().skip(1).map(|root| under(root, name));
    let open = |path: PathBuf| Elf::parse(Blob::open_regular(&path).ok()?).ok();
    let paths = std::iter::once(path.with_file_name(name)).chain(in_roots);
    paths.filter_map(open).find(|found| found.build_id == Some(id))
}
