//! An ELF file's functions: from its symbol tables, its MiniDebugInfo and its PLT.

use kernray_files::Blob;
use kernray_model::{Arch, LinkAddress};
use object::read::elf::Sym;
use object::{Endian, Endianness, elf};

use super::{Elf, Section};
use crate::table::{SymbolBinding, TableBuilder};

/// Symbols may share the bytes of their names, but real ones do so only here and there.
const MOST_SHARING: usize = 16;

/// One entry of a symbol table, of either class.
pub struct ElfSymbol<'a> {
    pub name: &'a [u8],
    /// In a relocatable file, from the address that we gave its section.
    pub value: u64,
    pub size: u64,
    pub kind: elf::SymbolType,
    pub binding: elf::SymbolBind,
    /// 0 for a symbol that another file defines.
    pub section_index: usize,
    pub section: Option<&'a Section>,
}

/// The names in a symbol table, for a reader who wants only a few.
pub struct SymbolNames {
    entries: Vec<u8>,
    entry_size: usize,
    endian: Endianness,
    names: Vec<u8>,
}

impl SymbolNames {
    /// How many bytes of names a reader may take in all.
    pub fn allowance(&self) -> usize {
        (self.entries.len() + self.names.len()).saturating_mul(MOST_SHARING)
    }

    /// `None` for a symbol without a name.
    pub fn get(&self, index: usize) -> Option<&[u8]> {
        // An entry of either class begins with its name's offset.
        let entry = self.entries.chunks_exact(self.entry_size).nth(index)?;
        let offset = self.endian.read_u32(*entry.first_chunk()?);
        Some(name_at(&self.names, offset, u16::MAX.into())).filter(|name| !name.is_empty())
    }
}

impl Elf {
    pub fn symbol_names(&self, table: &Section) -> Option<SymbolNames> {
        let (entries, names) = (self.data(table)?, self.data(self.sections.get(table.link)?)?);
        let entry_size = match self.bits {
            64 => size_of::<elf::Sym64<Endianness>>(),
            _ => size_of::<elf::Sym32<Endianness>>(),
        };
        Some(SymbolNames { entries, entry_size, endian: self.endian, names })
    }

    pub fn add_symbols(&self, builder: &mut TableBuilder) {
        // On 64-bit PowerPC, a function's symbol may point at a descriptor that holds its address.
        let descriptors =
            self.section(".opd").filter(|_| !self.is_relocatable).and_then(|opd| self.data(opd));
        if let Some(table) = self.symbol_table() {
            self.map_symbols(table, |it| _ = self.add_symbol(builder, it, descriptors.as_deref()));
        }
        for section in self.sections.iter().filter(|section| section.is_code()) {
            builder.add_other(section.range().end.0, b"");
        }
    }

    /// The full one, or else that of the dynamic linker.
    pub fn symbol_table(&self) -> Option<&Section> {
        self.section_of_kind(elf::SHT_SYMTAB).or_else(|| self.section_of_kind(elf::SHT_DYNSYM))
    }

    pub fn has_damaged_symbols(&self) -> bool {
        self.section_of_kind(elf::SHT_SYMTAB)
            .is_some_and(|it| self.map_symbols(it, |_| {}).is_none())
    }

    /// The symbols that were stripped, packed into a section as a small compressed ELF.
    pub fn mini_debug_info(&self) -> Option<Self> {
        Self::parse(Blob::Memory(self.data(self.section(".gnu_debugdata")?)?).decompressed().ok()?)
            .ok()
    }

    pub(super) fn add_symbol(
        &self,
        builder: &mut TableBuilder,
        symbol: ElfSymbol,
        descriptors: Option<&[u8]>,
    ) -> Option<()> {
        let ElfSymbol { name, mut value, mut size, kind, .. } = symbol;
        let Some(section) = symbol.section.filter(|it| it.flags.contains(elf::SHF_ALLOC)) else {
            builder.add_absolute(value, if symbol.section_index != 0 { name } else { b"" });
            return None;
        };
        let is_function = matches!(kind, elf::STT_FUNC | elf::STT_GNU_IFUNC);
        if is_function && section.name == ".opd" {
            let descriptor =
                descriptors?.get(usize::try_from(value.checked_sub(section.address.0)?).ok()?..)?;
            value = self.endian.read_u64(*descriptor.first_chunk()?);
            // Older compilers give the descriptor's size, not the function's.
            size = if size == 24 { 0 } else { size };
        } else if is_function && self.arch().is_some_and(Arch::has_thumb) {
            value &= !1;
        }
        let binding = match symbol.binding {
            elf::STB_LOCAL => SymbolBinding::Local,
            elf::STB_WEAK => SymbolBinding::Weak,
            _ => SymbolBinding::Global,
        };
        // Assembly often leaves out a function's type, and puts boot code in sections of its own.
        if is_function
            || kind == elf::STT_NOTYPE
                && section.is_code()
                && section.range().contains(&LinkAddress(value))
        {
            let bare =
                name.strip_prefix(b".").filter(|_| is_function && self.isa().has_dot_symbols);
            builder.add_code(value, size, bare.unwrap_or(name), binding);
        } else if matches!(kind, elf::STT_NOTYPE | elf::STT_OBJECT) {
            if section.is_code() {
                builder.add_other(value, name)
            } else {
                builder.add_absolute(value, name)
            }
        }
        Some(())
    }

    /// The address of a symbol outside the code, which the table of functions leaves out.
    pub fn data_symbol(&self, name: &[u8]) -> Option<LinkAddress> {
        let addresses = self.map_symbols(self.symbol_table()?, |it| {
            let is_data =
                it.section_index != 0 && it.section.is_some_and(|section| !section.is_code());
            (is_data && it.name == name).then_some(LinkAddress(it.value))
        });
        addresses?.into_iter().flatten().next()
    }

    /// Maps the entries of a symbol table in order.
    pub fn map_symbols<T>(
        &self,
        table: &Section,
        map: impl FnMut(ElfSymbol) -> T,
    ) -> Option<Vec<T>> {
        if self.bits == 64 {
            self.map_symbols_as::<elf::Sym64<Endianness>, T>(table, map)
        } else {
            self.map_symbols_as::<elf::Sym32<Endianness>, T>(table, map)
        }
    }

    fn map_symbols_as<S: Sym<Endian = Endianness>, T>(
        &self,
        table: &Section,
        mut map: impl FnMut(ElfSymbol) -> T,
    ) -> Option<Vec<T>> {
        let table = self.symbol_names(table)?;
        let (mut allowance, SymbolNames { entries, names, .. }) = (table.allowance(), table);
        let read = |symbol: &S| {
            let name = name_at(&names, symbol.st_name(self.endian), usize::MAX);
            allowance = allowance.checked_sub(name.len())?;
            let index = usize::from(symbol.st_shndx(self.endian).0);
            let section = self.sections.get(index);
            let base = section.filter(|_| self.is_relocatable).map_or(0, |it| it.address.0);
            Some(map(ElfSymbol {
                name,
                value: base.wrapping_add(symbol.st_value(self.endian).into()),
                size: symbol.st_size(self.endian).into(),
                kind: symbol.st_type(),
                binding: symbol.st_bind(),
                section_index: index,
                section,
            }))
        };
        object::pod::slice_from_all_bytes(&entries).ok()?.iter().map(read).collect()
    }
}

fn name_at(names: &[u8], offset: u32, longest: usize) -> &[u8] {
    let rest = names.get(offset as usize..).unwrap_or_default();
    let rest = &rest[..rest.len().min(longest)];
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}
