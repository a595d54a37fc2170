//! A resident file's functions, each made an image of its own for the unwinder: its code and its
//! entry in `.eh_frame`. So only what a stack leads through is read, however large the file.

use std::ops::Range;
use std::sync::Arc;

use gimli::{BaseAddresses, CieOrFde, EhFrame, EhFrameOffset, LittleEndian, UnwindSection};
use kernray_model::LinkAddress;
use rustc_hash::FxHashMap;

use super::resident::{CHUNK, Headers, Reader, section};
use crate::CodeImage;
use crate::elf::Elf;
use crate::file::SymbolFile;

/// Of a longer function, only the part around an address is read.
const LONGEST_FUNCTION: u64 = 16 << 10;
/// Holds the call before a return address, or a signal's trampoline after it.
const MARGIN: u64 = 16;
const MOST_KEPT: usize = 1 << 15;
const LARGEST_ENTRY: u32 = 64 << 10;
const LARGEST_UNINDEXED: u64 = 2 << 20;
/// Version 1, and the encodings that every linker uses: a count, and pairs of 32-bit offsets.
const INDEX_HEAD: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

#[derive(Default)]
pub struct Functions {
    /// Each function's start and the address of its entry, for a file without `.eh_frame_hdr`.
    index: Option<Vec<(u64, u64)>>,
    /// By their addresses.
    entries: FxHashMap<u64, Entry>,
    /// By the address of the entry, and the extent of the code.
    images: FxHashMap<(Option<u64>, Range<u64>), Arc<CodeImage>>,
}

/// An `.eh_frame` of one function.
struct Entry {
    function: Range<u64>,
    address: u64,
    bytes: Vec<u8>,
}

impl Functions {
    /// `None` if the code there is not resident.
    pub fn at(
        &mut self,
        headers: &Headers,
        file: &mut Reader,
        LinkAddress(address): LinkAddress,
    ) -> Option<Arc<CodeImage>> {
        if self.images.len() + self.entries.len() > MOST_KEPT {
            (self.images, self.entries) = Default::default();
        }
        let key = self.nearest_entry(headers, file, address);
        if let Some(at) = key.filter(|at| !self.entries.contains_key(at)) {
            self.entries.extend(Entry::read(headers, file, at).map(|entry| (at, entry)));
        }
        let entry =
            key.and_then(|at| self.entries.get(&at)).filter(|it| it.function.contains(&address));
        let whole =
            entry.map(|it| it.function.clone()).filter(|it| it.end - it.start <= LONGEST_FUNCTION);
        let (segment, chunk) = (headers.segment_at(address)?, address - address % CHUNK);
        let around = |margin| {
            chunk.saturating_sub(margin).max(segment.start)
                ..chunk.saturating_add(CHUNK + margin).min(segment.end)
        };
        whole.into_iter().chain([around(MARGIN), around(0)]).find_map(|code| {
            let key = (entry.and(key), code.clone());
            if let Some(image) = self.images.get(&key) {
                return Some(image.clone());
            }
            let bytes = headers.loaded(file, code.start, code.end.checked_sub(code.start)?)?;
            let entry_point = code.contains(&headers.entry.0).then_some(headers.entry);
            let eh_frame = entry.map(|it| (LinkAddress(it.address), &*it.bytes));
            let elf = Elf::excerpt(
                headers.arch,
                (LinkAddress(code.start), &bytes),
                eh_frame,
                entry_point,
            );
            let image = CodeImage::new(SymbolFile::of_elf(elf).into(), None);
            Some(self.images.entry(key).or_insert(image.into()).clone())
        })
    }

    /// The address of the entry of the last function that starts at or before an address.
    fn nearest_entry(&mut self, headers: &Headers, file: &mut Reader, address: u64) -> Option<u64> {
        let Some(LinkAddress(base)) = headers.eh_frame_hdr else {
            self.index = self.index.take().or_else(|| index(headers, file));
            let index = self.index.as_deref()?;
            return Some(index[..index.partition_point(|it| it.0 <= address)].last()?.1);
        };
        let mut word = |at: u64| word(headers, file, base.wrapping_add(at));
        word(0).filter(|head| head.to_le_bytes() == INDEX_HEAD)?;
        let (mut low, mut high) = (0, u64::from(word(8)?));
        let mut pointer = |at| Some(base.wrapping_add_signed((word(at)? as i32).into()));
        while low < high {
            let middle = low.midpoint(high);
            if pointer(12 + 8 * middle)? <= address { low = middle + 1 } else { high = middle }
        }
        pointer(16 + 8 * low.checked_sub(1)?)
    }
}

fn word(headers: &Headers, file: &mut Reader, address: u64) -> Option<u32> {
    Some(u32::from_le_bytes(*headers.loaded(file, address, 4)?.first_chunk()?))
}

fn eh_frame(
    address: u64,
    bytes: &[u8],
) -> (EhFrame<gimli::EndianSlice<'_, LittleEndian>>, BaseAddresses) {
    let mut section = EhFrame::new(bytes, LittleEndian);
    section.set_address_size(8);
    (section, BaseAddresses::default().set_eh_frame(address))
}

/// A statically linked program often lacks `.eh_frame_hdr`.
fn index(headers: &Headers, file: &mut Reader) -> Option<Vec<(u64, u64)>> {
    let (address, size) = section(file, ".eh_frame").filter(|it| it.1 <= LARGEST_UNINDEXED)?;
    let bytes = headers.loaded(file, address, size)?;
    let (section, bases) = eh_frame(address, &bytes);
    let (mut entries, mut index) = (section.entries(&bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(fde) = partial.parse(EhFrame::cie_from_offset)
        {
            index.push((fde.initial_address(), address.wrapping_add(fde.offset() as u64)));
        }
    }
    index.sort_unstable();
    Some(index)
}

impl Entry {
    /// Puts the FDE's CIE right before it. The FDE keeps its address, which its pointers count from.
    fn read(headers: &Headers, file: &mut Reader, fde: u64) -> Option<Self> {
        let distance = word(headers, file, fde.checked_add(4)?)?;
        let mut record = |address| {
            let len =
                word(headers, file, address).filter(|len| (4..=LARGEST_ENTRY).contains(len))?;
            headers.loaded(file, address, u64::from(len) + 4)
        };
        let mut bytes = record((fde + 4).checked_sub(distance.into())?)?;
        let offset = bytes.len();
        bytes.extend(record(fde)?);
        bytes[offset + 4..][..4].copy_from_slice(&(offset as u32 + 4).to_le_bytes());
        let address = fde.checked_sub(offset as u64)?;
        let (section, bases) = eh_frame(address, &bytes);
        let parsed = section
            .fde_from_offset(&bases, EhFrameOffset(offset), EhFrame::cie_from_offset)
            .ok()?;
        let function =
            parsed.initial_address()..parsed.initial_address().checked_add(parsed.len())?;
        Some(Self { function, address, bytes })
    }
}
