//! The headers of an ELF file of any class and byte order. Its contents are read on demand.

pub mod arm;
mod compressed;
mod excerpt;
pub mod labels;
mod overlays;
pub mod plt;
pub mod relocation;
mod symbols;

use std::ops::Range;
use std::sync::OnceLock;

use gimli::RunTimeEndian;
use kernray_files::Blob;
use kernray_model::{Arch, BuildId, Family, FileOffset, LinkAddress};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{Endian, Endianness, ReadCache, elf};

use crate::arch::Isa;
use crate::rejection::Rejection;

/// Where the first section of a relocatable file is taken to lie. Debug information uses the
/// address 0 for code that was discarded.
const RELOCATABLE_BASE: u64 = 0x10000;
// All that is read stays in the cache, and any number of headers may claim the same bytes.
const LARGEST_NOTES: u64 = 1 << 20;
const MOST_NOTES: usize = 32;

pub struct Elf {
    blob: Blob,
    pub endian: Endianness,
    pub bits: u8,
    pub family: Option<Family>,
    /// A module or other object file, whose sections we lay out ourselves.
    pub is_relocatable: bool,
    /// Made to run on an operating system with a C library, so no kernel.
    pub is_hosted: bool,
    pub build_id: Option<BuildId>,
    pub entry: LinkAddress,
    pub sections: Vec<Section>,
    pub segments: Vec<Segment>,
    overlays: OnceLock<Vec<overlays::Overlay>>,
    may_be_folded: OnceLock<bool>,
}

pub struct Section {
    pub name: String,
    pub kind: elf::SectionType,
    pub flags: elf::SectionFlags,
    pub address: LinkAddress,
    pub offset: u64,
    pub size: u64,
    pub align: u64,
    pub link: usize,
    pub info: usize,
}

/// A loaded segment.
#[derive(Clone)]
pub struct Segment {
    pub address: LinkAddress,
    pub physical: u64,
    pub size: u64,
    pub file: Range<FileOffset>,
    pub is_code: bool,
}

impl Section {
    pub fn is_code(&self) -> bool {
        self.flags.contains(elf::SHF_ALLOC | elf::SHF_EXECINSTR)
    }

    pub fn range(&self) -> Range<LinkAddress> {
        self.address..LinkAddress(self.address.0.saturating_add(self.size))
    }
}

impl Elf {
    pub fn looks_like(head: &[u8]) -> bool {
        head.starts_with(b"\x7fELF")
    }

    pub fn parse(blob: Blob) -> Result<Self, Rejection> {
        if blob.head(5)?.get(4) == Some(&2) {
            Self::parse_as::<elf::FileHeader64<Endianness>>(blob)
        } else {
            Self::parse_as::<elf::FileHeader32<Endianness>>(blob)
        }
    }

    fn parse_as<H: FileHeader<Endian = Endianness>>(blob: Blob) -> Result<Self, Rejection> {
        let cache = ReadCache::new(blob.reader());
        let header = H::parse(&cache)?;
        let endian = header.endian()?;
        let table = header.sections(endian, &cache)?;
        let program_headers = header.program_headers(endian, &cache)?;
        let section = |section: &H::SectionHeader| Section {
            name: String::from_utf8_lossy(table.section_name(endian, section).unwrap_or_default())
                .into(),
            kind: section.sh_type(endian),
            flags: section.sh_flags(endian),
            address: LinkAddress(section.sh_addr(endian).into()),
            offset: section.sh_offset(endian).into(),
            size: section.sh_size(endian).into(),
            align: section.sh_addralign(endian).into(),
            link: section.sh_link(endian) as usize,
            info: section.sh_info(endian) as usize,
        };
        let segment = |segment: &H::ProgramHeader| {
            let (offset, len) = segment.file_range(endian);
            Segment {
                address: LinkAddress(segment.p_vaddr(endian).into()),
                physical: segment.p_paddr(endian).into(),
                size: segment.p_memsz(endian).into(),
                file: FileOffset(offset)..FileOffset(offset.saturating_add(len)),
                is_code: segment.p_flags(endian).contains(elf::PF_X),
            }
        };
        let of_type =
            |kind| program_headers.iter().filter(move |segment| segment.p_type(endian) == kind);
        let in_sections = table
            .iter()
            .filter(|section| section.sh_size(endian).into() <= LARGEST_NOTES)
            .filter_map(|section| section.notes(endian, &cache).ok()?);
        let in_segments = of_type(elf::PT_NOTE)
            .filter(|segment| segment.file_range(endian).1 <= LARGEST_NOTES)
            .filter_map(|segment| segment.notes(endian, &cache).ok()?);
        let mut notes = in_sections.take(MOST_NOTES).chain(in_segments.take(MOST_NOTES));
        let build_id = notes.find_map(|notes| build_id_in(endian, notes));
        drop(notes);

        let mut sections: Vec<Section> = table.iter().map(section).collect();
        cap_total_size(&mut sections, blob.len());
        let is_relocatable = header.e_type(endian) == elf::ET_REL;
        if is_relocatable {
            lay_out(&mut sections);
        }
        let needs_a_library = sections
            .iter()
            .any(|section| [".note.ABI-tag", ".gnu.version_r"].contains(&&*section.name));
        let is_hosted = needs_a_library || of_type(elf::PT_INTERP).next().is_some();
        let bits = if header.is_type_64() { 64 } else { 32 };
        let family = Family::from_elf_machine(header.e_machine(endian).0);
        let segments = of_type(elf::PT_LOAD).map(segment).collect();
        let entry = LinkAddress(header.e_entry(endian).into());
        drop(cache);
        Ok(Self {
            blob,
            endian,
            bits,
            family,
            is_relocatable,
            is_hosted,
            build_id,
            entry,
            sections,
            segments,
            overlays: OnceLock::new(),
            may_be_folded: OnceLock::new(),
        })
    }

    pub fn arch(&self) -> Option<Arch> {
        Some(Arch { family: self.family?, bits: self.bits })
    }

    pub fn isa(&self) -> &'static Isa {
        self.arch().map_or(&Isa::UNKNOWN, |arch| Isa::of(arch, false))
    }

    pub fn dwarf_endian(&self) -> RunTimeEndian {
        if self.endian.is_big_endian() { RunTimeEndian::Big } else { RunTimeEndian::Little }
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name)
    }

    fn section_of_kind(&self, kind: elf::SectionType) -> Option<&Section> {
        self.sections.iter().find(|section| section.kind == kind)
    }

    /// `None` in a split debug file, which keeps only the section's header.
    pub fn data(&self, section: &Section) -> Option<Vec<u8>> {
        (section.kind != elf::SHT_NOBITS)
            .then(|| self.blob.read(section.offset, section.size).ok())?
    }

    /// Up to `most` loaded bytes from an address on; fewer where its section ends, and none where
    /// overlays leave a choice.
    pub fn loaded(&self, address: LinkAddress, most: u64) -> Option<Vec<u8>> {
        let is_loaded = |section: &&Section| {
            section.flags.contains(elf::SHF_ALLOC) && section.kind != elf::SHT_NOBITS
        };
        let mut sections = self.sections.iter().filter(is_loaded);
        let section = sections.find(|section| section.range().contains(&address))?;
        if self.overlay_ranges().filter(|range| range.contains(&address)).count() > 1 {
            return None;
        }
        let into = address.0 - section.address.0;
        self.blob.read(section.offset.checked_add(into)?, most.min(section.size - into)).ok()
    }

    /// The file itself, unless it had to be read into memory.
    pub fn on_disk(&self) -> Option<&Blob> {
        Some(&self.blob).filter(|blob| matches!(blob, Blob::File { .. }))
    }

    pub fn bytes(&self) -> std::io::Result<std::borrow::Cow<'_, [u8]>> {
        self.blob.bytes()
    }

    pub fn has_full_symbols(&self) -> bool {
        self.section_of_kind(elf::SHT_SYMTAB).is_some()
    }

    /// A split debug file has the addresses of its program, but not the offsets.
    pub fn is_debug_only(&self) -> bool {
        self.sections.iter().any(|section| section.is_code() && section.kind == elf::SHT_NOBITS)
    }

    /// Told by sections that only Linux's own linker scripts make, so without reading symbols.
    pub fn looks_like_linux(&self) -> bool {
        let typical =
            [".init.text", "__ex_table", "__ksymtab", "__param", "__modver", ".data..percpu"];
        !self.is_relocatable
            && typical.iter().filter(|name| self.section(name).is_some()).count() >= 3
    }

    /// Whether its linker can fold identical functions. GNU ld cannot, and Linux does not let any.
    pub fn may_be_folded(&self) -> bool {
        *self.may_be_folded.get_or_init(|| {
            let comment = self.section(".comment").and_then(|it| self.data(it)).unwrap_or_default();
            let names = |linker: &str| memchr::memmem::find(&comment, linker.as_bytes()).is_some();
            (names("LLD") || names("mold") || self.section(".note.gnu.gold-version").is_some())
                && !self.is_relocatable
                && !self.looks_like_linux()
        })
    }

    /// The name and checksum of the split debug file.
    pub fn debug_link(&self) -> Option<(String, u32)> {
        let data = self.data(self.section(".gnu_debuglink")?)?;
        let name = str::from_utf8(data.split(|&byte| byte == 0).next()?).ok()?;
        Some((name.rsplit('/').next()?.into(), self.endian.read_u32(*data.last_chunk()?)))
    }

    pub fn checksum(&self) -> Option<u32> {
        Some(crc32fast::hash(&self.bytes().ok()?))
    }

    /// A value that a module states about itself, such as its `name` or `vermagic`.
    pub fn module_info(&self, key: &str) -> Option<String> {
        let data = self.data(self.section(".modinfo")?)?;
        let value = data
            .split(|&byte| byte == 0)
            .find_map(|entry| entry.strip_prefix(key.as_bytes())?.strip_prefix(b"="))?;
        Some(String::from_utf8_lossy(value).into())
    }
}

/// Empties each section that would bring the total past twice the file's length. Any number of
/// headers may claim the same bytes, and each would get a copy.
fn cap_total_size(sections: &mut [Section], file_len: u64) {
    let mut room = file_len.saturating_mul(2);
    for section in sections.iter_mut().filter(|section| section.kind != elf::SHT_NOBITS) {
        match room.checked_sub(section.size.min(file_len.saturating_sub(section.offset))) {
            Some(left) => room = left,
            None => section.size = 0,
        }
    }
}

/// Gives each loaded section addresses of its own, so that one table can hold them all.
fn lay_out(sections: &mut [Section]) {
    let mut next = RELOCATABLE_BASE;
    for section in sections {
        section.address = LinkAddress(0);
        if section.flags.contains(elf::SHF_ALLOC) {
            section.address = LinkAddress(next);
            next = next.saturating_add(section.size).saturating_add(0x100) & !0xff;
        }
    }
}

fn build_id_in<H: FileHeader>(endian: H::Endian, notes: NoteIterator<H>) -> Option<BuildId> {
    let mut gnu = notes.map_while(Result::ok).filter(|note| note.name() == elf::ELF_NOTE_GNU);
    BuildId::new(gnu.find(|note| note.n_type(endian) == elf::NT_GNU_BUILD_ID)?.desc())
}

/// The build id of an ELF file, read without its symbols.
pub fn build_id_of(file: Blob) -> Option<BuildId> {
    Elf::parse(file).ok()?.build_id
}

/// The build id in bare notes, as `/sys/kernel/notes` has them.
pub fn build_id_in_notes(notes: &[u8]) -> Option<BuildId> {
    [Endianness::Little, Endianness::Big].into_iter().find_map(|endian| {
        build_id_in::<elf::FileHeader32<_>>(endian, NoteIterator::new(endian, 4, notes).ok()?)
    })
}
