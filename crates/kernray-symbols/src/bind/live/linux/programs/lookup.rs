//! Finds what lies at a process's addresses, during one sample.

use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use kernray_model::unwind::{Memory, StackEnd};
use kernray_model::{LinkAddress, RuntimeAddress, Shift};

use super::areas::Area;
use super::files::FileId;
use super::memory::ProcessMemory;
use super::resident::{Headers, Reader};
use super::{File, Map, Process, Programs};
use crate::CodeImage;
use crate::bind::live::{Change, ProcessMap, Stop};
use crate::elf::Elf;
use crate::os::UPPER_HALF;

/// It bounds the pause. What one sample cannot read, the next ones do.
const CHUNKS_FOR_A_SAMPLE: usize = 256;
const MOST_MAPS: usize = 4096;

pub enum Found {
    Function(Arc<CodeImage>, LinkAddress),
    /// In one of the files that the user gave.
    Given,
    /// Code of which no bytes are at hand, or that no file backs.
    Opaque,
    /// A 32-bit file.
    OtherWidth,
    Nothing,
}

pub struct Lookup<'a, 'b> {
    programs: &'a mut Programs,
    stop: &'a mut Stop<'b>,
    process: Option<Process>,
    /// The maps that this sample has found to hold.
    checked: Vec<Map>,
    budget: usize,
}

impl<'a, 'b> Lookup<'a, 'b> {
    /// `None` for an address space that was never seen with its process.
    pub fn new(
        programs: &'a mut Programs,
        stop: &'a mut Stop<'b>,
        process: Option<Process>,
    ) -> Option<Self> {
        let is_known = programs.spaces.contains_key(&stop.space);
        is_known.then_some(Self {
            programs,
            stop,
            process,
            checked: Vec::new(),
            budget: CHUNKS_FOR_A_SAMPLE,
        })
    }

    pub fn find(&mut self, address: RuntimeAddress) -> Found {
        if address >= UPPER_HALF {
            return Found::Nothing;
        }
        if self.stop.files.find(address).is_some() {
            // In the recording, that file's load has replaced any map.
            self.take_maps(&(address..RuntimeAddress(address.0 + 1)));
            return Found::Given;
        }
        let Some(map) = self.map_at(address) else { return Found::Nothing };
        let Some((id, shift)) = map else { return Found::Opaque };
        let found = self.with_file(id, shift, |File { headers, functions, .. }, file| {
            let (headers, linked) = (headers.as_ref()?, shift.undo(address));
            if headers.arch.bits != 64 {
                return Some(Found::OtherWidth);
            }
            Some(Found::Function(functions.at(headers, file, linked)?, linked))
        });
        found.unwrap_or(Found::Opaque)
    }

    /// Tells the recording if it is not what that has.
    fn map_at(&mut self, address: RuntimeAddress) -> Option<Option<(FileId, Shift)>> {
        let holds = |map: &&Map| map.told.extent.contains(&address);
        if let Some(map) = self.checked.iter().find(holds) {
            return Some(map.file);
        }
        let space = self.stop.space;
        let known = self.programs.spaces.get(&space)?.maps.iter().find(holds).cloned();
        let told = known.as_ref().map(|map| map.told.clone());
        let map = known.filter(|map| self.is_still_there(map)).or_else(|| self.read_map(address));
        let extent = map
            .as_ref()
            .map_or(address..RuntimeAddress(address.0 + 1), |it| it.told.extent.clone());
        let replaced = self.take_maps(&extent);
        if told.as_ref() != map.as_ref().map(|map| &map.told) {
            let gone = replaced.into_iter().map(|it| Change::ProgramGone(space, it.told.extent));
            let arrived = map.iter().map(|it| Change::Mapped(space, it.told.clone()));
            self.stop.changes.extend(gone.chain(arrived));
        }
        let map = map?;
        self.programs.spaces.get_mut(&space)?.maps.push(map.clone());
        self.checked.push(map.clone());
        Some(map.file)
    }

    /// Removes those that overlap an extent.
    fn take_maps(&mut self, extent: &Range<RuntimeAddress>) -> Vec<Map> {
        let Some(space) = self.programs.spaces.get_mut(&self.stop.space) else { return Vec::new() };
        let overlaps = |Map { told, .. }: &mut Map| {
            told.extent.start < extent.end && extent.start < told.extent.end
        };
        space.maps.extract_if(.., overlaps).collect()
    }

    fn is_still_there(&mut self, map: &Map) -> bool {
        let Some((file, shift)) = map.file else { return false };
        let headers = self.programs.files.get(&file).and_then(|file| file.headers.as_ref());
        let Some((id, at)) = headers.and_then(|headers| headers.build_id) else { return false };
        let bytes = &mut [0; 20][..id.bytes().len()];
        self.read(shift.apply(at), bytes).is_ok() && bytes == id.bytes()
    }

    fn read_map(&mut self, address: RuntimeAddress) -> Option<Map> {
        let Process { pid, mm } = self.process?;
        let Programs { layouts, page_cache, vdso, direct_map, files, spaces, .. } = self.programs;
        spaces.get(&self.stop.space).filter(|space| space.maps.len() < MOST_MAPS)?;
        let memory = &mut ProcessMemory::new(self.stop, *direct_map);
        let Area { extent, first_page, file } = layouts.areas.code_at(memory, mm, address)?;
        let mut told = ProcessMap { pid, extent, offset: 0, build_id: None, path: String::new() };
        let mut vdso_image = None;
        let id = if file != 0 {
            told.offset = first_page.checked_mul(memory.page_size())?;
            layouts.files.id(memory, file)?
        } else if let Some(vdso) =
            vdso.as_mut().filter(|it| it.is_at(memory, mm, told.extent.start))
        {
            vdso_image = vdso.copy(memory, mm, &told.extent);
            FileId::of_vdso(address)
        } else {
            return Some(Map { told, file: None });
        };
        if let Entry::Vacant(entry) = files.entry(id) {
            let path =
                if file == 0 { "[vdso]".into() } else { layouts.files.path(memory, file)? };
            let (chunks, functions) = Default::default();
            entry.insert(File { path, chunks, headers: None, functions });
        }
        if let Some(cache) = page_cache.as_mut().filter(|_| file != 0) {
            let offset = told.offset.wrapping_add(address.0 - told.extent.start.0);
            cache.calibrate(memory, id.pages, offset, address);
        }
        self.stop.changes.extend(vdso_image.map(Change::Vdso));
        // Until the headers tell better, the file is taken to be mapped in one piece.
        let guess = Shift::between(LinkAddress(told.offset), told.extent.start);
        let shift = self.with_file(id, guess, |File { path, headers, .. }, file| {
            *headers = headers.take().or_else(|| Headers::read(file).map(Arc::new));
            told.path.clone_from(path);
            told.build_id = headers.as_ref()?.build_id.map(|it| it.0);
            headers.as_ref()?.shift(&told.extent, told.offset)
        });
        Some(Map { told, file: shift.map(|shift| (id, shift)) })
    }

    /// Its bytes come from the page cache, or else from where the process has mapped them.
    fn with_file<T>(
        &mut self,
        id: FileId,
        shift: Shift,
        work: impl FnOnce(&mut File, &mut Reader) -> Option<T>,
    ) -> Option<T> {
        let Programs { page_cache, direct_map, files, chunks_read, .. } = self.programs;
        let (file, memory) = (files.get_mut(&id)?, &mut ProcessMemory::new(self.stop, *direct_map));
        let (mut chunks, headers) = (std::mem::take(&mut file.chunks), file.headers.clone());
        let mut fetch = |offset, buffer: &mut [u8]| {
            self.budget = self.budget.checked_sub(1).ok_or(StackEnd::Truncated)?;
            *chunks_read += 1;
            let cache = page_cache.as_ref().filter(|_| id.pages != 0);
            if cache.and_then(|cache| cache.read(memory, id.pages, offset, buffer)).is_some() {
                return Ok(());
            }
            let linked =
                headers.as_ref().map_or(Some(LinkAddress(offset)), |it| it.address_of(offset));
            let address = linked.map(|linked| shift.apply(linked)).ok_or(StackEnd::Unreadable);
            // While the kernel is hidden, a failure says nothing of the page cache.
            let failure = |end| if self.process.is_some() { end } else { StackEnd::Truncated };
            address.and_then(|address| memory.read(address, buffer)).map_err(failure)?;
            // The place of the headers is only a guess.
            if offset > 0 || Elf::looks_like(buffer) { Ok(()) } else { Err(StackEnd::Unreadable) }
        };
        let result = work(file, &mut Reader { chunks: &mut chunks, fetch: &mut fetch });
        file.chunks = chunks;
        result
    }
}

impl Memory for Lookup<'_, '_> {
    fn read(&mut self, address: RuntimeAddress, buffer: &mut [u8]) -> Result<(), StackEnd> {
        ProcessMemory::new(self.stop, self.programs.direct_map).read(address, buffer)
    }
}
