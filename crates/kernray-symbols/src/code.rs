//! A kernel or program as code: its bytes, its functions, and how to unwind through them.

use std::borrow::Cow;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use kernray_files::Blob;
use kernray_model::{Arch, BuildId, LinkAddress};
use object::Endianness;

use crate::demangle::demangle;
use crate::elf::{Elf, Section};
use crate::file::{HEAD, Kind, SymbolFile, kernel_image};
use crate::flat::FlatImage;
use crate::once::racing;
use crate::rejection::Rejection;
use crate::table::SymbolTable;
use crate::unwind::{Orc, Rules};

/// Everything but the headers is read when first needed, and can be shared between threads.
pub struct CodeImage {
    file: Arc<SymbolFile>,
    debug: Option<Arc<SymbolFile>>,
    /// The functions of both files, if there are two.
    table: OnceLock<SymbolTable>,
    flat: Option<FlatImage>,
    regions: OnceLock<Vec<Range<LinkAddress>>>,
    pub(crate) rules: Rules,
}

#[derive(Debug, thiserror::Error)]
#[error("{} {evidence}", path.display())]
pub struct OpenError {
    path: PathBuf,
    evidence: String,
}

/// Naming keeps only a boot image's symbols. It is unpacked again, once, if its code is needed.
pub struct BootImage {
    packed: Blob,
    code: OnceLock<Option<Arc<CodeImage>>>,
}

impl BootImage {
    pub fn new(packed: Blob) -> Self {
        Self { packed, code: OnceLock::new() }
    }
}

impl CodeImage {
    /// `None` for a list or a map.
    pub(crate) fn of(file: &Arc<SymbolFile>) -> Option<Arc<Self>> {
        let Some(BootImage { packed, code }) = &file.boot_image else {
            return file.elf.is_some().then(|| Self::new(file.clone(), None).into());
        };
        racing(code, || Self::read(&file.path, packed.clone()).ok().map(Arc::new)).clone()
    }

    /// Opens a symbol file of any kind. One without code, such as a list, gives only functions.
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        let read = || Self::read(path, Blob::open_symbols(path)?);
        read().map_err(|why| OpenError { path: path.into(), evidence: why.evidence })
    }

    /// `blob` is what `path` holds.
    pub(crate) fn read(path: &Path, blob: Blob) -> Result<Self, Rejection> {
        let (mut blob, mut flat) = (blob.decompressed()?, None);
        if Kind::of(&blob.head(HEAD)?) == Some(Kind::KernelImage)
            && let Ok(kernel) = kernel_image::unpacked(&blob.bytes()?).map(Cow::into_owned)
        {
            flat = (!Elf::looks_like(&kernel)).then(|| FlatImage::new(kernel.clone()));
            blob = Blob::Memory(kernel);
        }
        Ok(Self { flat, ..Self::new(SymbolFile::read(path, blob)?.into(), None) })
    }

    pub(crate) fn new(file: Arc<SymbolFile>, debug: Option<Arc<SymbolFile>>) -> Self {
        let (table, regions, rules) = Default::default();
        Self { file, debug, table, flat: None, regions, rules }
    }

    /// A running Linux or one of its modules, with its code and where that starts.
    pub(crate) fn in_memory(
        arch: Arch,
        build_id: Option<BuildId>,
        table: SymbolTable,
        (start, code): (u64, Vec<u8>),
        orc: Option<Orc>,
    ) -> Self {
        let (flat, rules) = (Some(FlatImage::at(start, code)), Rules::with(orc));
        Self { flat, rules, ..Self::new(SymbolFile::in_memory(arch, build_id, table).into(), None) }
    }

    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// `None` for a list or map that does not betray it.
    pub fn arch(&self) -> Option<Arch> {
        let family = self.file.family().or_else(|| self.table().landmarks.family)?;
        Some(Arch { family, bits: self.file.bits? })
    }

    pub fn build_id(&self) -> Option<BuildId> {
        self.file.build_id
    }

    pub(crate) fn file(&self) -> &Arc<SymbolFile> {
        &self.file
    }

    /// Whether it is a kernel or program, and no object file or list of load addresses.
    pub fn is_linked(&self) -> bool {
        self.file.is_linked()
    }

    pub fn has_functions(&self) -> bool {
        !self.table().is_empty()
    }

    /// Reads now what the first stack would have to wait for.
    pub fn prepare_to_unwind(&self) {
        self.table();
        self.rules.prepare(self);
    }

    pub(crate) fn is_big_endian(&self) -> bool {
        self.elves().any(|elf| elf.endian == Endianness::Big)
    }

    /// The lowest address that it is loaded at.
    pub fn first_loaded(&self) -> Option<LinkAddress> {
        self.file.first_loaded()
    }

    /// The stretches that hold its code.
    pub fn regions(&self) -> &[Range<LinkAddress>] {
        self.regions.get_or_init(|| {
            let Some(elf) = &self.file.elf else { return self.table().regions() };
            if elf.sections.is_empty() {
                let code = elf.segments.iter().filter(|segment| segment.is_code);
                let end = |start: LinkAddress, size| LinkAddress(start.0.saturating_add(size));
                return code.map(|code| code.address..end(code.address, code.size)).collect();
            }
            self.file.code_sections().map(Section::range).collect()
        })
    }

    pub fn contains(&self, address: LinkAddress) -> bool {
        self.regions().iter().any(|region| region.contains(&address))
    }

    pub(crate) fn is_in_overlay(&self, address: LinkAddress) -> bool {
        self.elves().flat_map(Elf::overlay_ranges).any(|range| range.contains(&address))
    }

    /// The demangled name and the extent of the function at an address.
    pub fn function_at(&self, address: LinkAddress) -> Option<(String, Range<LinkAddress>)> {
        let hit = self.table().find(address)?;
        let name = String::from_utf8_lossy(hit.names().first()?);
        Some((demangle(&name).unwrap_or_else(|| name.into()), hit.range()))
    }

    /// Every stretch of addresses that has a function, in order, with its demangled name.
    pub fn functions(&self) -> Vec<(Range<u64>, String)> {
        let named = |range: Range<u64>| {
            Some((range.clone(), self.function_at(LinkAddress(range.start))?.0))
        };
        self.table().stretches().filter_map(named).collect()
    }

    /// Where in the ELF file a section's contents are, if it has any.
    pub fn stored_section(&self, name: &str) -> Option<Range<usize>> {
        let section = self.file.elf.as_ref()?.section(name)?;
        let start = usize::try_from(section.offset).ok()?;
        let end = start.checked_add(usize::try_from(section.size).ok()?)?;
        (section.kind != object::elf::SHT_NOBITS).then_some(start..end)
    }

    /// The address of a function by its name in the file, or of a bound such as `_text`.
    pub fn address_of(&self, name: &str) -> Option<LinkAddress> {
        let mut functions = self.table().functions();
        let function = || Some(functions.find(|function| function.1 == name.as_bytes())?.0);
        self.table().landmarks.get(name).or_else(function)
    }

    /// Up to `most` bytes as they are loaded, before any relocation.
    pub fn bytes(&self, address: LinkAddress, most: u64) -> Option<Vec<u8>> {
        let Some(flat) = &self.flat else {
            return self.elves().find_map(|elf| elf.loaded(address, most));
        };
        let rest = flat.starting_at(address, self.table())?;
        Some(rest[..most.min(rest.len() as u64) as usize].to_vec())
    }

    pub(crate) fn table(&self) -> &SymbolTable {
        match &self.debug {
            Some(debug) => self.table.get_or_init(|| self.file.table_with(Some(debug))),
            None => self.file.table(),
        }
    }

    /// The file, then its split debug file.
    pub(crate) fn elves(&self) -> impl Iterator<Item = &Elf> {
        [Some(&self.file), self.debug.as_ref()].into_iter().filter_map(|file| file?.elf.as_ref())
    }
}
