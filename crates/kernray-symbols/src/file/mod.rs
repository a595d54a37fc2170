//! A symbol file of any kind.

pub mod kernel_image;
mod kind;
mod linker_map;
mod list;
mod load_addresses;
mod memo;
pub mod pe;
mod perf_map;
mod read;
pub mod text;

use std::cell::LazyCell;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use kernray_model::{BuildId, Family, LinkAddress, Reason};
use rustc_hash::FxHashMap;

pub use self::kind::{HEAD, Kind};
use self::load_addresses::LoadAddresses;
use self::memo::Memo;
use crate::code::BootImage;
use crate::dwarf::{Dwarf, DwarfError, SourceLocation};
use crate::elf::labels::LabelEnds;
use crate::elf::{Elf, Section};
use crate::once::racing;
use crate::os::linux::LINUX;
use crate::os::{self, Os};
use crate::rejection::{Rejection, reject};
use crate::table::{Hit, SymbolTable, TableBuilder};

/// Every program has a few such labels from the C runtime, which are not worth a closer look.
const LONGEST_STARTUP_LABEL: u64 = 64;

#[derive(Default)]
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
    pub boot_image: Option<BootImage>,
    pub load_addresses: LoadAddresses,
    family: Option<Family>,
    /// An ELF file's is read only once the file is known to be the right one.
    table: OnceLock<SymbolTable>,
    regions: OnceLock<Vec<Range<LinkAddress>>>,
    os: OnceLock<&'static Os>,
    modules: OnceLock<FxHashMap<String, Range<LinkAddress>>>,
    dwarf: OnceLock<Result<Dwarf, DwarfError>>,
    memo: Option<Memo>,
}

impl SymbolFile {
    /// For a file that will be asked the same things many times.
    pub fn remembering(self) -> Self {
        Self { memo: Some(Memo::default()), ..self }
    }

    /// One that was put together in memory, and has no path.
    pub fn of_elf(elf: Elf) -> Self {
        let (bits, family) = (Some(elf.bits), elf.family);
        Self { kind: Kind::Elf, bits, family, elf: Some(elf), ..Self::default() }
    }

    /// Frees what can be read again from the open file.
    pub fn shrink(&mut self) {
        if self.kind == Kind::Elf {
            (self.table, self.dwarf) = Default::default();
        }
    }

    pub fn table(&self) -> &SymbolTable {
        self.table.get_or_init(|| self.table_with(None))
    }

    pub fn require_functions(&self) -> Result<(), Rejection> {
        match &self.elf {
            _ if !self.table().is_empty() => Ok(()),
            Some(elf) if elf.has_damaged_symbols() => {
                reject(Reason::Unreadable, "has a damaged symbol table, or shrank while being read")
            }
            _ => reject(Reason::Stripped, "is stripped of its symbols"),
        }
    }

    /// This ELF file's functions together with those of its split debug file.
    pub fn table_with(&self, debug: Option<&Self>) -> SymbolTable {
        let Some(elf) = &self.elf else { return SymbolTable::default() };
        let mini =
            (debug.is_none() && !elf.has_full_symbols()).then(|| elf.mini_debug_info()).flatten();
        let sources = [Some(elf), debug.and_then(|debug| debug.elf.as_ref()), mini.as_ref()];
        let sources: Vec<_> = sources.into_iter().flatten().collect();
        let mut builder = TableBuilder::default();
        sources.iter().for_each(|source| source.add_symbols(&mut builder));
        elf.add_plt_entries(&mut builder);
        let mut table = builder.finish();
        // Linux and its modules keep all of their symbols.
        if !elf.is_relocatable && !elf.looks_like_linux() {
            let ends = LazyCell::new(|| LabelEnds::new(elf, &sources));
            table.shorten_labels(|reach| match reach.end - reach.start {
                ..=LONGEST_STARTUP_LABEL if elf.is_hosted => reach.end,
                _ => ends.end_of(reach),
            });
        }
        table
    }

    /// The same, made only once by a file that remembers.
    pub fn joined_table(&self, debug: &Arc<Self>) -> Arc<SymbolTable> {
        let join = || self.table_with(Some(debug)).into();
        self.memo.as_ref().map_or_else(join, |memo| memo.joined(debug, join))
    }

    /// Whether a name is that of a variable.
    pub fn has_data(&self, name: &[u8]) -> bool {
        self.table().has_data(name)
            || self.elf.as_ref().is_some_and(|it| it.data_symbol(name).is_some())
    }

    pub fn has_dwarf(&self) -> bool {
        self.elf.as_ref().is_some_and(Dwarf::is_in)
    }

    /// What this file's DWARF says about each address, and any flaw that left some without an
    /// answer. Ask for many at once: each call reads the units that it needs anew.
    pub fn locate(&self, addresses: &[LinkAddress]) -> (Vec<SourceLocation>, Option<DwarfError>) {
        match &self.memo {
            Some(memo) => memo.locate(addresses, |new| self.read_locations(new)),
            None => self.read_locations(addresses),
        }
    }

    fn read_locations(
        &self,
        addresses: &[LinkAddress],
    ) -> (Vec<SourceLocation>, Option<DwarfError>) {
        match (!addresses.is_empty()).then(|| self.dwarf()).flatten().transpose() {
            Ok(Some(dwarf)) => dwarf.locate(addresses, &|| self.table()),
            other => (vec![SourceLocation::default(); addresses.len()], other.err().cloned()),
        }
    }

    /// See [`Dwarf::inlined_calls`].
    pub fn inlined_calls(
        &self,
        is_wanted: &(dyn Fn(&str) -> bool + Sync),
    ) -> Vec<(String, LinkAddress)> {
        self.dwarf().and_then(Result::ok).map(|it| it.inlined_calls(is_wanted)).unwrap_or_default()
    }

    /// A symbol for each function that was folded into this one, if the DWARF shows several.
    pub fn folded<'a>(&self, hit: Hit<'a>) -> Option<Vec<&'a [u8]>> {
        self.elf.as_ref().filter(|elf| elf.may_be_folded())?;
        self.dwarf()?.ok()?.folded(hit)
    }

    fn dwarf(&self) -> Option<Result<&Dwarf, &DwarfError>> {
        let elf = self.elf.as_ref().filter(|elf| Dwarf::is_in(elf))?;
        Some(racing(&self.dwarf, || Dwarf::open(&self.path, elf)).as_ref())
    }

    pub fn family(&self) -> Option<Family> {
        self.family
    }

    pub fn is_module(&self) -> bool {
        self.elf.as_ref().is_some_and(|elf| elf.is_relocatable)
    }

    /// An address as other tools show it: in a module, from the start of its section.
    pub fn stated(&self, address: LinkAddress) -> LinkAddress {
        let mut sections = self.code_sections().filter(|_| self.is_module());
        let section = sections.find(|section| section.range().contains(&address));
        LinkAddress(address.0 - section.map_or(0, |section| section.address.0))
    }

    pub fn is_hosted(&self) -> bool {
        self.elf.as_ref().is_some_and(|elf| elf.is_hosted)
    }

    /// Whether it gives functions at the addresses that they were linked for.
    pub fn is_linked(&self) -> bool {
        !self.is_module() && !matches!(self.kind, Kind::PerfMap | Kind::LoadAddresses)
    }

    pub fn os(&self) -> &'static Os {
        let by_symbols = || self.table().landmarks.suggest_linux() || self.table().has_modules();
        self.os.get_or_init(|| {
            let is_linux = self.kind == Kind::KernelImage
                || self.elf.as_ref().is_some_and(Elf::looks_like_linux)
                || self.is_linked() && !self.is_hosted() && by_symbols();
            if is_linux { &LINUX } else { &os::UNKNOWN }
        })
    }

    /// The stretches of addresses that the image takes up, padding and all.
    pub fn regions(&self) -> &[Range<LinkAddress>] {
        self.regions.get_or_init(|| {
            let mut regions = self.table().regions();
            regions.extend(self.table().landmarks.image().filter(|_| self.os().is_known()));
            regions.extend(self.code_sections().map(Section::range));
            regions
        })
    }

    pub fn code_sections(&self) -> impl Iterator<Item = &Section> {
        self.elf.iter().flat_map(|elf| &elf.sections).filter(|section| section.is_code())
    }

    /// Where a module's functions start, if this is a kallsyms that lists it.
    pub fn module(&self, name: &str) -> Option<&Range<LinkAddress>> {
        let index = || {
            let mut modules = FxHashMap::default();
            for (address, _, module) in self.table().functions() {
                if let Some(module) = module {
                    let end = LinkAddress(address.0.saturating_add(1));
                    modules.entry(module).or_insert(address..end).end = end;
                }
            }
            modules.into_iter().map(|(name, range)| (name.into(), range)).collect()
        };
        self.modules.get_or_init(index).get(name)
    }

    /// What `@ADDRESS` places.
    pub fn first_loaded(&self) -> Option<LinkAddress> {
        let segments = self.elf.iter().flat_map(|elf| &elf.segments);
        let by_symbols = || {
            self.table().landmarks.get("_text").or_else(|| Some(self.table().functions().next()?.0))
        };
        segments.map(|segment| segment.address).min().or_else(by_symbols)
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
