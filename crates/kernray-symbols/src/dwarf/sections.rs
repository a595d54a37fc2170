//! The bytes of a file's DWARF.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use gimli::{DwarfSections, EndianSlice, Reader, RunTimeEndian, SectionId};
use kernray_files::{Blob, under};
use kernray_model::BuildId;
use rayon::prelude::*;

use super::{Flaw, Result};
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
    pub info: Series,
    pub line: Series,
    shared: DwarfSections<Vec<u8>>,
}

/// A section of units that each start with their length. It is left in its file where it can be.
pub struct Series {
    blob: Blob,
    range: Range<u64>,
    endian: RunTimeEndian,
}

impl Sections {
    pub fn read(elf: &Elf) -> Result<Self> {
        let endian = elf.dwarf_endian();
        let series = |id| Series::open(elf, id, endian);
        let shared = || SHARED.par_iter().map(|&id| whole(elf, id)).collect::<Result<Vec<_>>>();
        let (info, (line, shared)) = rayon::join(
            || series(SectionId::DebugInfo),
            || rayon::join(|| series(SectionId::DebugLine), shared),
        );
        let mut shared = shared?;
        let shared = DwarfSections::load(|id| {
            let position = SHARED.iter().position(|&other| other == id);
            Ok::<_, Flaw>(position.map(|at| std::mem::take(&mut shared[at])).unwrap_or_default())
        })?;
        Ok(Self { endian, info: info?, line: line?, shared })
    }

    /// All but the two series.
    pub fn shared<'a>(&'a self, supplement: Option<&'a Self>) -> gimli::Dwarf<Slice<'a>> {
        let supplement = supplement.map(|supplement| &supplement.shared);
        self.shared.borrow_with_sup(supplement, |bytes| Slice::new(bytes, self.endian))
    }
}

/// Empty if there is no such section.
fn whole(elf: &Elf, id: SectionId) -> Result<Vec<u8>> {
    let Some(section) = elf.debug_section(id.name()) else { return Ok(Vec::new()) };
    let unreadable = || Flaw::Damaged(format!("{} cannot be read", section.name));
    let mut bytes = elf.uncompressed(section).ok_or_else(unreadable)?;
    elf.relocate(section, &mut bytes).map_err(Flaw::Incomplete)?;
    Ok(bytes)
}

impl Series {
    fn open(elf: &Elf, id: SectionId, endian: RunTimeEndian) -> Result<Self> {
        let plain = elf.debug_section(id.name()).filter(|section| !section.is_compressed());
        if let Some((section, file)) = plain.zip(elf.on_disk()).filter(|_| !elf.is_relocatable) {
            let range = section.offset..section.offset.saturating_add(section.size);
            return Ok(Self { blob: file.clone(), range, endian });
        }
        let blob = Blob::Memory(whole(elf, id)?);
        Ok(Self { range: 0..blob.len(), blob, endian })
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    fn read(&self, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        if offset.checked_add(len).is_none_or(|end| end > self.len()) {
            return Err(io::Error::other(format!("the unit at {offset:#x} runs past its section")));
        }
        self.blob.read(self.range.start + offset, len)
    }

    /// The size of the unit at an offset, and that of the field which states it.
    fn measure(&self, offset: u64) -> Result<(u64, u64)> {
        let head = self.read(offset, self.len().saturating_sub(offset).min(12))?;
        let (length, format) = Slice::new(&head, self.endian).read_initial_length()?;
        let field = u64::from(format.initial_length_size());
        Ok((field.saturating_add(length as u64), field))
    }

    pub fn unit(&self, offset: u64) -> Result<Vec<u8>> {
        Ok(self.read(offset, self.measure(offset)?.0)?)
    }

    /// The start of a unit, made to look like a whole one.
    pub fn unit_head(&self, offset: u64) -> Result<Vec<u8>> {
        const MOST: u64 = 8 << 10;
        let (size, field) = self.measure(offset)?;
        let mut bytes = self.read(offset, size.min(MOST))?;
        if size > MOST {
            let length = if field == 4 { 0..4 } else { 4..12 };
            self.write(&mut bytes[length], MOST - field);
        }
        Ok(bytes)
    }

    fn write(&self, field: &mut [u8], value: u64) {
        field.copy_from_slice(&value.to_le_bytes()[..field.len()]);
        if self.endian == RunTimeEndian::Big {
            field.reverse();
        }
    }

    /// Where each unit starts, as far as they can be followed.
    pub fn offsets(&self) -> Vec<u64> {
        let next = |&offset: &u64| offset.checked_add(self.measure(offset).ok()?.0);
        std::iter::successors(Some(0), next).take_while(|&offset| offset < self.len()).collect()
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
