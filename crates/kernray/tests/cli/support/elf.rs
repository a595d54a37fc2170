//! ELF files that have sections and symbols.

use super::{BuildId, Bytes, Target};

/// Values of `st_info`.
pub mod symbol {
    pub const LOCAL_LABEL: u8 = 0x00;
    pub const LOCAL: u8 = 0x02;
    pub const LABEL: u8 = 0x10;
    pub const OBJECT: u8 = 0x11;
    pub const GLOBAL: u8 = 0x12;
    pub const WEAK: u8 = 0x22;
}

const RELOCATABLE: u16 = 1;
const EXECUTABLE: u16 = 2;
const SHARED: u16 = 3;

const PROGBITS: u32 = 1;
const SYMTAB: u32 = 2;
const STRTAB: u32 = 3;
const NOTE: u32 = 7;
const NOBITS: u32 = 8;
const DYNSYM: u32 = 11;

const DATA: u64 = 0b011;
const CODE: u64 = 0b110;
const PAGE: u64 = 0x1000;

/// Where a program's first section lies in its file, if its address starts a page.
pub const TEXT_OFFSET: u64 = PAGE;

#[derive(Clone)]
pub struct Elf {
    target: Target,
    kind: u16,
    sections: Vec<Section>,
    symbols: Vec<Symbol>,
    table: u32,
}

#[derive(Clone, Default)]
struct Section {
    name: String,
    kind: u32,
    flags: u64,
    address: u64,
    content: Vec<u8>,
    /// For a table of symbols: the section of its names, its first global, and an entry's size.
    table: (u32, u32, u64),
}

#[derive(Clone)]
struct Symbol {
    name: String,
    info: u8,
    section: u16,
    value: u64,
    size: u64,
}

impl Elf {
    pub fn executable(target: Target) -> Self {
        Self { target, kind: EXECUTABLE, sections: Vec::new(), symbols: Vec::new(), table: SYMTAB }
    }

    pub fn shared(target: Target) -> Self {
        Self { kind: SHARED, ..Self::executable(target) }
    }

    pub fn relocatable(target: Target) -> Self {
        Self { kind: RELOCATABLE, ..Self::executable(target) }
    }

    pub fn code(self, name: &str, address: u64, size: u64) -> Self {
        self.section(name, PROGBITS, CODE, address, vec![0; size as usize])
    }

    pub fn instructions(self, address: u64, content: Vec<u8>) -> Self {
        self.section(".text", PROGBITS, CODE, address, content)
    }

    /// Overwrites a part of the latest section.
    pub fn patch(mut self, address: u64, bytes: &[u8]) -> Self {
        let section = self.sections.last_mut().unwrap();
        section.content[(address - section.address) as usize..][..bytes.len()]
            .copy_from_slice(bytes);
        self
    }

    pub fn data(self, name: &str, address: u64, content: Vec<u8>) -> Self {
        self.section(name, PROGBITS, DATA, address, content)
    }

    /// A section that is not loaded.
    pub fn extra(self, name: &str, content: Vec<u8>) -> Self {
        self.section(name, PROGBITS, 0, 0, content)
    }

    /// Adds a symbol to the latest section.
    pub fn symbol(mut self, name: &str, info: u8, value: u64, size: u64) -> Self {
        let section = self.sections.len() as u16;
        self.symbols.push(Symbol { name: name.into(), info, section, value, size });
        self
    }

    pub fn function(self, name: &str, value: u64, size: u64) -> Self {
        self.symbol(name, symbol::GLOBAL, value, size)
    }

    pub fn build_id(self, id: BuildId) -> Self {
        let note = self.target.bytes().u32(4).u32(20).u32(3).raw(b"GNU\0").raw(&id);
        self.section(".note.gnu.build-id", NOTE, 0, 0, note.data)
    }

    pub fn debuglink(self, name: &str, debug_file: &[u8]) -> Self {
        let link = self.target.bytes().text(name, 4).u32(crc32fast::hash(debug_file));
        self.extra(".gnu_debuglink", link.data)
    }

    /// Without symbols, but for the exported ones that the dynamic linker needs.
    pub fn stripped(mut self) -> Self {
        self.symbols.retain(|symbol| self.kind == SHARED && symbol.info >= symbol::LABEL);
        Self { table: DYNSYM, ..self }
    }

    /// As `objcopy --only-keep-debug`: addresses stay, but offsets in the file no longer hold.
    pub fn only_debug(mut self) -> Self {
        for section in self.sections.iter_mut().filter(|section| section.flags != 0) {
            section.kind = NOBITS;
        }
        self
    }

    pub fn file(&self) -> Vec<u8> {
        let (header_size, segment_size, section_size) =
            if self.target.is_64_bit { (64, 56, 64) } else { (52, 32, 40) };
        let mut sections = [self.sections.clone(), self.symbol_table()].concat();
        let names: String = sections.iter().map(|section| format!("\0{}", section.name)).collect();
        sections.push(strings(".shstrtab", format!("{names}\0.shstrtab\0")));

        let mut body = self.target.bytes().pad_to(PAGE);
        let mut headers = self.target.bytes().pad_to(section_size.into());
        let (mut segments, mut name) = (Vec::new(), 1);
        for section in &sections {
            let Section { kind, flags, address, table: (link, info, entry_size), .. } = *section;
            let (unit, size) = (if flags == 0 { 8 } else { PAGE }, section.content.len() as u64);
            let mut offset = 0;
            if kind != NOBITS {
                offset = body.len().next_multiple_of(unit) + address % PAGE;
                body = body.pad_to(offset).raw(&section.content);
            }
            let alignment = if flags == 0 { 4 } else { 16 };
            headers = headers.u32(name).u32(kind).words(&[flags, address, offset, size]);
            headers = headers.u32(link).u32(info).words(&[alignment, entry_size]);
            name += section.name.len() as u32 + 1;
            if self.kind != RELOCATABLE && (flags != 0 || kind == NOTE) {
                segments.push(self.segment(section, offset).data);
            }
        }
        let body = body.align(8);

        let class = [1 + u8::from(self.target.is_64_bit), 1 + u8::from(self.target.is_big_endian)];
        let count = sections.len() as u16;
        let start = self.target.bytes().raw(b"\x7fELF").raw(&class).raw(&[1]).pad_to(16);
        let start = start.u16(self.kind).u16(self.target.elf_machine).u32(1);
        let start = start.words(&[self.sections[0].address, header_size.into(), body.len()]).u32(0);
        let start = start.u16(header_size).u16(segment_size).u16(segments.len() as u16);
        let start = start.u16(section_size).u16(count + 1).u16(count).raw(&segments.concat());
        start.pad_to(PAGE).raw(&body.data[PAGE as usize..]).raw(&headers.data).data
    }

    fn section(mut self, name: &str, kind: u32, flags: u64, at: u64, content: Vec<u8>) -> Self {
        let name = name.into();
        self.sections.push(Section { name, kind, flags, address: at, content, table: (0, 0, 0) });
        self
    }

    fn segment(&self, section: &Section, offset: u64) -> Bytes {
        let (kind, alignment) = if section.kind == NOTE { (4, 4) } else { (1, PAGE) };
        let access = if section.flags == CODE { 0b101 } else { 0b110 };
        let size = section.content.len() as u64;
        let stored = if section.kind == NOBITS { 0 } else { size };
        let extent = [offset, section.address, section.address, stored, size];
        let segment = self.target.bytes().u32(kind);
        if self.target.is_64_bit {
            segment.u32(access).words(&extent).u64(alignment)
        } else {
            segment.words(&extent).u32(access).words(&[alignment])
        }
    }

    fn symbol_table(&self) -> Vec<Section> {
        if self.symbols.is_empty() {
            return Vec::new();
        }
        let (locals, globals): (Vec<_>, Vec<_>) =
            self.symbols.iter().partition(|symbol| symbol.info < symbol::LABEL);
        let entry_size = if self.target.is_64_bit { 24 } else { 16 };
        let (mut entries, mut names) = (self.target.bytes().pad_to(entry_size), "\0".to_string());
        for Symbol { name, info, section, value, size } in locals.iter().chain(&globals) {
            let entry = entries.u32(names.len() as u32);
            entries = if self.target.is_64_bit {
                entry.raw(&[*info, 0]).u16(*section).words(&[*value, *size])
            } else {
                entry.words(&[*value, *size]).raw(&[*info, 0]).u16(*section)
            };
            names += &format!("{name}\0");
        }
        let (name, names_name) =
            if self.table == SYMTAB { (".symtab", ".strtab") } else { (".dynsym", ".dynstr") };
        let table = Section {
            name: name.into(),
            kind: self.table,
            content: entries.data,
            table: (self.sections.len() as u32 + 2, locals.len() as u32 + 1, entry_size),
            ..Section::default()
        };
        vec![table, strings(names_name, names)]
    }
}

fn strings(name: &str, content: String) -> Section {
    Section { name: name.into(), kind: STRTAB, content: content.into(), ..Section::default() }
}
