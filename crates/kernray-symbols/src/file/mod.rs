//! A symbol file of any kind, told by its content.

pub mod elf;
pub mod kernel_image;
mod linker_map;
mod list;
pub mod load_addresses;
mod memo;
mod perf_map;
pub mod text;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use kernray_files::Blob;
use kernray_model::{Arch, BuildId, Family, LinkAddress, Reason};

use self::elf::Elf;
use self::load_addresses::LoadAddresses;
use self::memo::Memo;
use crate::dwarf::{Dwarf, Flaw, Location};
use crate::rejection::{Rejection, reject};
use crate::table::{Binding, SymbolTable, TableBuilder};

/// Enough to get past a banner or a page of undefined symbols.
pub const HEAD: u64 = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Elf,
    KernelImage,
    List,
    LinkerMap,
    PerfMap,
    LoadAddresses,
}

impl Kind {
    pub fn of(head: &[u8]) -> Option<Self> {
        if Elf::looks_like(head) {
            return Some(Self::Elf);
        }
        if kernel_image::looks_like(head) {
            return Some(Self::KernelImage);
        }
        Some(text::decode(head.to_vec()))
            .filter(|text| !text.contains(&0))
            .and_then(|text| Self::of_text(&text))
    }

    fn of_text(text: &[u8]) -> Option<Self> {
        let head = &text[..text.len().min(HEAD as usize)];
        match () {
            () if linker_map::looks_like(&String::from_utf8_lossy(head)) => Some(Self::LinkerMap),
            () if !LoadAddresses::parse(head).is_empty() => Some(Self::LoadAddresses),
            () if perf_map::looks_like(head) => Some(Self::PerfMap),
            () => list::looks_like(head).then_some(Self::List),
        }
    }
}

pub struct SymbolFile {
    pub path: PathBuf,
    pub kind: Kind,
    pub bits: Option<u8>,
    pub build_id: Option<BuildId>,
    /// The version of Linux, as `uname -r` prints it.
    pub release: Option<String>,
    /// Static functions are missing from it, and hide behind the global ones before them.
    pub omits_statics: bool,
    pub elf: Option<Elf>,
    pub load_addresses: LoadAddresses,
    family: Option<Family>,
    /// An ELF file's is read only once the file is known to be the right one.
    table: OnceLock<SymbolTable>,
    dwarf: OnceLock<Result<Dwarf, Flaw>>,
    memo: Option<Memo>,
}

impl SymbolFile {
    /// `blob` is what `path` holds.
    pub fn read(path: &Path, blob: Blob) -> Result<Self, Rejection> {
        let blob = blob.decompressed()?;
        let mut file = Self {
            path: path.into(),
            kind: Kind::List,
            bits: None,
            build_id: None,
            release: None,
            omits_statics: false,
            elf: None,
            load_addresses: LoadAddresses::default(),
            family: None,
            table: OnceLock::new(),
            dwarf: OnceLock::new(),
            memo: None,
        };
        let head = blob.head(HEAD)?;
        match Kind::of(&head) {
            Some(Kind::Elf) => file.read_elf(Elf::parse(blob)?)?,
            Some(Kind::KernelImage) => file.read_kernel_image(&blob.into_bytes()?)?,
            _ if head.is_empty() => {
                return reject(
                    Reason::StubSymbols,
                    "is empty (`scp` copies /proc/kallsyms as empty; `cat` does not)",
                );
            }
            _ if head.starts_with(b"PERFILE2") => {
                return reject(Reason::Unreadable, "is a recording, not a symbol file");
            }
            // A raw kernel has no signature on some architectures.
            None if text::decode(head).contains(&0) => {
                file.read_kernel_image(&blob.into_bytes()?).or(unknown_kind())?
            }
            _ => file.read_text(&text::decode(blob.into_bytes()?))?,
        }
        Ok(file)
    }

    /// For a file that will be asked the same things many times.
    pub fn remembering(self) -> Self {
        Self { memo: Some(Memo::default()), ..self }
    }

    fn read_elf(&mut self, elf: Elf) -> Result<(), Rejection> {
        if elf.looks_like_linux() && !elf.has_full_symbols() {
            self.read_kernel_image(&elf.bytes()?)?;
        } else {
            self.kind = Kind::Elf;
            self.release =
                elf.module_info("vermagic").and_then(|magic| Some(magic.split(' ').next()?.into()));
        }
        (self.bits, self.family, self.build_id) = (Some(elf.bits), elf.family, elf.build_id);
        self.elf = Some(elf);
        Ok(())
    }

    fn read_kernel_image(&mut self, bytes: &[u8]) -> Result<(), Rejection> {
        let image = kernel_image::read(bytes)
            .or_else(|error| reject(Reason::Stripped, format!("gives no symbols: {error}")))?;
        let mut builder = TableBuilder::default();
        for symbol in &image.symbols {
            match (Binding::of_code(symbol.kind), symbol.kind) {
                (Some(binding), _) => {
                    builder.add_code(symbol.address, 0, symbol.name.as_bytes(), binding)
                }
                (None, b'A' | b'a') => builder.add_absolute(symbol.address, symbol.name.as_bytes()),
                (None, _) => builder.add_other(symbol.address, symbol.name.as_bytes()),
            }
        }
        self.kind = Kind::KernelImage;
        self.family = image.arch.and_then(Arch::from_uname).map(|arch| arch.family);
        (self.bits, self.release) = (Some(image.bits), image.release);
        self.build_id = image.build_id.and_then(|id| BuildId::new(&id));
        self.table = builder.finish().into();
        Ok(())
    }

    fn read_text(&mut self, text: &[u8]) -> Result<(), Rejection> {
        let kind = Kind::of_text(text).or_else(|| list::has_entries(text).then_some(Kind::List));
        self.kind = kind.map_or_else(unknown_kind, Ok)?;
        let table = match self.kind {
            Kind::PerfMap => perf_map::parse(text),
            Kind::LinkerMap => {
                let mut builder = TableBuilder::default();
                for symbol in linker_map::parse(&String::from_utf8_lossy(text)) {
                    if symbol.is_code && symbol.size > 0 {
                        self.omits_statics |= !symbol.exact;
                        builder.add_code(
                            symbol.address,
                            symbol.size,
                            symbol.name.as_bytes(),
                            Binding::Global,
                        );
                    } else {
                        builder.add_absolute(symbol.address, symbol.name.as_bytes());
                    }
                }
                builder.finish()
            }
            Kind::LoadAddresses => {
                self.load_addresses = LoadAddresses::parse(text);
                SymbolTable::default()
            }
            _ => {
                let (table, bits) = list::parse(text)?;
                (self.bits, self.family) = (bits, table.landmarks.family);
                table
            }
        };
        self.table = table.into();
        Ok(())
    }

    pub fn table(&self) -> &SymbolTable {
        self.table.get_or_init(|| self.table_with(None))
    }

    /// This ELF file's functions together with those of its split debug file.
    pub fn table_with(&self, debug: Option<&Self>) -> SymbolTable {
        let mut builder = TableBuilder::default();
        if let Some(elf) = &self.elf {
            let mini = (debug.is_none() && !elf.has_full_symbols())
                .then(|| elf.mini_debug_info())
                .flatten();
            for source in [Some(elf), debug.and_then(|debug| debug.elf.as_ref()), mini.as_ref()]
                .into_iter()
                .flatten()
            {
                source.add_symbols(&mut builder);
            }
            elf.add_plt_entries(&mut builder);
        }
        builder.finish()
    }

    /// The same, made only once by a file that remembers.
    pub fn joined_table(&self, debug: &Arc<Self>) -> Arc<SymbolTable> {
        let join = || self.table_with(Some(debug)).into();
        self.memo.as_ref().map_or_else(join, |memo| memo.joined(debug, join))
    }

    pub fn has_dwarf(&self) -> bool {
        self.elf.as_ref().is_some_and(Dwarf::is_in)
    }

    /// What this file's DWARF says about each address, and any flaw that left some without an
    /// answer. Ask for many at once: each call reads the units that it needs anew.
    pub fn locate(&self, addresses: &[LinkAddress]) -> (Vec<Location>, Option<Flaw>) {
        match &self.memo {
            Some(memo) => memo.locate(addresses, |new| self.read_locations(new)),
            None => self.read_locations(addresses),
        }
    }

    fn read_locations(&self, addresses: &[LinkAddress]) -> (Vec<Location>, Option<Flaw>) {
        let elf = self.elf.as_ref().filter(|elf| Dwarf::is_in(elf) && !addresses.is_empty());
        let open = |elf| crate::once::racing(&self.dwarf, || Dwarf::open(&self.path, elf)).as_ref();
        match elf.map(open).transpose() {
            Ok(Some(dwarf)) => dwarf.locate(addresses),
            other => (vec![Location::default(); addresses.len()], other.err().cloned()),
        }
    }

    pub fn family(&self) -> Option<Family> {
        self.family
    }

    pub fn is_module(&self) -> bool {
        self.elf.as_ref().is_some_and(|elf| elf.is_relocatable)
    }

    /// An address as other tools show it: in a module, from the start of its section.
    pub fn stated(&self, address: LinkAddress) -> LinkAddress {
        let mut sections =
            self.elf.iter().filter(|_| self.is_module()).flat_map(|elf| &elf.sections);
        let section = sections.find(|it| it.is_code() && it.range().contains(&address));
        LinkAddress(address.0 - section.map_or(0, |section| section.address.0))
    }

    pub fn is_hosted(&self) -> bool {
        self.elf.as_ref().is_some_and(|elf| elf.is_hosted)
    }

    /// Whether it gives functions at the addresses that they were linked for.
    pub fn is_linked(&self) -> bool {
        !self.is_module() && !matches!(self.kind, Kind::PerfMap | Kind::LoadAddresses)
    }

    pub fn is_linux(&self) -> bool {
        let by_symbols = || self.table().landmarks.suggest_linux() || self.table().has_modules();
        self.kind == Kind::KernelImage
            || self.elf.as_ref().is_some_and(Elf::looks_like_linux)
            || self.is_linked() && !self.is_hosted() && by_symbols()
    }

    /// The stretches of addresses that the image takes up, padding and all.
    pub fn regions(&self) -> Vec<Range<LinkAddress>> {
        let mut regions = self.table().regions();
        regions.extend(self.table().landmarks.image().filter(|_| self.is_linux()));
        regions.extend(
            self.elf
                .iter()
                .flat_map(|elf| &elf.sections)
                .filter(|s| s.is_code())
                .map(|s| s.range()),
        );
        regions
    }

    /// What `@ADDRESS` places.
    pub fn first_loaded(&self) -> Option<LinkAddress> {
        let of_elf = self
            .elf
            .as_ref()
            .and_then(|elf| elf.segments.iter().map(|segment| segment.address).min());
        of_elf
            .or(self.table().landmarks.get("_text"))
            .or_else(|| Some(self.table().functions().next()?.0))
    }

    pub fn description(&self) -> &'static str {
        match self.kind {
            Kind::Elf if self.is_module() => "module",
            Kind::Elf => "ELF",
            Kind::KernelImage => "kernel image",
            Kind::List if self.table().has_modules() => "kallsyms",
            Kind::List => "symbol list",
            Kind::LinkerMap => "linker map",
            Kind::PerfMap => "perf map",
            Kind::LoadAddresses => "module list",
        }
    }
}

fn unknown_kind<T>() -> Result<T, Rejection> {
    reject(
        Reason::Unreadable,
        "is no ELF file, kernel image, kallsyms, System.map, nm output or linker map",
    )
}
