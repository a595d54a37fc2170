//! An ELF file as far as it is resident in the guest: its bytes and its headers.

use std::ops::Range;
use std::time::{Duration, Instant};

use kernray_model::unwind::StackEnd;
use kernray_model::{Arch, BuildId, Family, FileOffset, LinkAddress, RuntimeAddress, Shift};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian, Pod, elf};
use rustc_hash::FxHashMap;

use crate::elf::{Segment, build_id_in_notes};

/// What is read at once. It divides the size of a page.
pub const CHUNK: u64 = 1024;
/// A chunk that is not resident is not asked for again so soon.
const RETRY_AFTER: Duration = Duration::from_secs(1);
const LARGEST_NOTES: u64 = 4096;
const LARGEST_HEADERS: u64 = 16 << 10;

/// What has been read of one file, by offset.
#[derive(Default)]
pub struct Chunks(FxHashMap<u64, Result<Box<[u8]>, Instant>>);

/// Reads the chunk at an offset. `Truncated` says only that there is no time for it now.
pub type Fetch<'a> = &'a mut dyn FnMut(u64, &mut [u8]) -> Result<(), StackEnd>;

pub struct Reader<'a> {
    pub chunks: &'a mut Chunks,
    pub fetch: Fetch<'a>,
}

impl Reader<'_> {
    pub fn bytes(&mut self, offset: u64, len: u64) -> Option<Vec<u8>> {
        let (end, mut bytes) = (offset.checked_add(len)?, Vec::new());
        for start in (offset - offset % CHUNK..end).step_by(CHUNK as usize) {
            let part = offset.saturating_sub(start) as usize..(end - start).min(CHUNK) as usize;
            bytes.extend_from_slice(&self.chunk(start)?[part]);
        }
        Some(bytes)
    }

    fn chunk(&mut self, start: u64) -> Option<&[u8]> {
        let is_stale =
            |it: &Result<_, Instant>| it.as_ref().is_err_and(|at| at.elapsed() > RETRY_AFTER);
        if self.chunks.0.get(&start).is_none_or(is_stale) {
            let mut chunk = vec![0; CHUNK as usize];
            let result = match (self.fetch)(start, &mut chunk) {
                Ok(()) => Ok(chunk.into()),
                Err(StackEnd::Truncated) => return None,
                Err(_) => Err(Instant::now()),
            };
            self.chunks.0.insert(start, result);
        }
        self.chunks.0[&start].as_deref().ok()
    }

    fn table<T: Pod>(&mut self, offset: u64, count: u16) -> Option<Vec<T>> {
        let len =
            Some(u64::from(count) * size_of::<T>() as u64).filter(|&it| it <= LARGEST_HEADERS);
        Some(object::pod::slice_from_all_bytes(&self.bytes(offset, len?)?).ok()?.to_vec())
    }
}

pub struct Headers {
    pub arch: Arch,
    pub entry: LinkAddress,
    segments: Vec<Segment>,
    /// With the address of its bytes.
    pub build_id: Option<(BuildId, LinkAddress)>,
    pub eh_frame_hdr: Option<LinkAddress>,
}

type Header64 = elf::FileHeader64<LittleEndian>;

impl Headers {
    pub fn read(file: &mut Reader) -> Option<Self> {
        let head = file.bytes(0, size_of::<Header64>() as u64)?;
        Self::read_as::<Header64>(&head, file)
            .or_else(|| Self::read_as::<elf::FileHeader32<LittleEndian>>(&head, file))
    }

    fn read_as<H: FileHeader<Endian = LittleEndian>>(
        head: &[u8],
        file: &mut Reader,
    ) -> Option<Self> {
        let header = H::parse(head).ok()?;
        let endian = header.endian().ok()?;
        let all: Vec<H::ProgramHeader> =
            file.table(header.e_phoff(endian).into(), header.e_phnum(endian))?;
        let of_type = |kind| all.iter().filter(move |it| it.p_type(endian) == kind);
        let address = |it: &H::ProgramHeader| LinkAddress(it.p_vaddr(endian).into());
        let segment = |it: &H::ProgramHeader| {
            let (offset, size) = it.file_range(endian);
            let file = FileOffset(offset)..FileOffset(offset.saturating_add(size));
            let is_code = it.p_flags(endian).contains(elf::PF_X);
            Segment { address: address(it), physical: 0, size, file, is_code }
        };
        let mut build_id = None;
        for note in of_type(elf::PT_NOTE) {
            let (offset, size) = note.file_range(endian);
            let bytes = file.bytes(offset, size.min(LARGEST_NOTES))?;
            build_id = build_id.or(build_id_in_notes(&bytes).and_then(|id| {
                let at = memchr::memmem::find(&bytes, id.bytes())? as u64;
                Some((id, LinkAddress(address(note).0.wrapping_add(at))))
            }));
        }
        let family = Family::from_elf_machine(header.e_machine(endian).0)?;
        Some(Self {
            arch: Arch { family, bits: if header.is_type_64() { 64 } else { 32 } },
            entry: LinkAddress(header.e_entry(endian).into()),
            segments: of_type(elf::PT_LOAD).map(segment).collect(),
            build_id,
            eh_frame_hdr: of_type(elf::PT_GNU_EH_FRAME).next().map(address),
        })
    }

    /// That of the code whose bytes from `offset` on are mapped at `extent`.
    pub fn shift(&self, extent: &Range<RuntimeAddress>, offset: u64) -> Option<Shift> {
        let end = offset.saturating_add(extent.end.0 - extent.start.0);
        let is_mapped =
            |it: &&Segment| it.is_code && it.file.start.0 < end && offset < it.file.end.0;
        let segment = self.segments.iter().find(is_mapped)?;
        let linked = segment.address.0.wrapping_add(offset).wrapping_sub(segment.file.start.0);
        Some(Shift::between(LinkAddress(linked), extent.start))
    }

    /// Where the chunk at an offset is loaded.
    pub fn address_of(&self, offset: u64) -> Option<LinkAddress> {
        let holds = |it: &&Segment| {
            it.file.start.0 < offset.saturating_add(CHUNK) && offset < it.file.end.0
        };
        let segment = self.segments.iter().find(holds)?;
        Some(LinkAddress(segment.address.0.wrapping_add(offset).wrapping_sub(segment.file.start.0)))
    }

    /// The addresses of the segment around one.
    pub fn segment_at(&self, address: u64) -> Option<Range<u64>> {
        self.segment(address).map(|it| it.address.0..it.address.0.saturating_add(it.size))
    }

    fn segment(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|it| address.wrapping_sub(it.address.0) < it.size)
    }

    pub fn loaded(&self, file: &mut Reader, address: u64, len: u64) -> Option<Vec<u8>> {
        let segment = self.segment(address)?;
        file.bytes(segment.file.start.0.checked_add(address.wrapping_sub(segment.address.0))?, len)
    }
}

/// The address and size of a section of a 64-bit file, whose section headers are never mapped.
pub fn section(file: &mut Reader, name: &str) -> Option<(u64, u64)> {
    let (head, endian) = (file.bytes(0, size_of::<Header64>() as u64)?, LittleEndian);
    let header = Header64::parse(&*head).ok()?;
    let all: Vec<elf::SectionHeader64<LittleEndian>> =
        file.table(header.e_shoff(endian), header.e_shnum(endian))?;
    let names = all.get(usize::from(header.e_shstrndx(endian).0))?;
    let names = file.bytes(names.sh_offset(endian), names.sh_size(endian).min(LARGEST_HEADERS))?;
    let name_at = |at: u32| names.get(at as usize..)?.split(|&byte| byte == 0).next();
    let found = all.iter().find(|it| name_at(it.sh_name(endian)) == Some(name.as_bytes()))?;
    Some((found.sh_addr(endian), found.sh_size(endian)))
}
