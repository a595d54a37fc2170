//! Reads a `struct module`, and the tables that it leads to.

use std::ops::Range;

use kernray_model::unwind::Memory;
use kernray_model::{BuildId, LinkAddress, ObjectKind};

use super::block::Block;
use super::loadable::{Entry, Parts, Source};
use crate::file::kernel_image;
use crate::table::{SymbolBinding, SymbolTable, TableBuilder};
use crate::types::{Field, Types};
use crate::unwind::Orc;

/// The size of an `Elf64_Sym`.
const SYMBOL: usize = 24;

pub struct Modules {
    list: Field,
    state: Field,
    name: Field,
    /// Points back at the module.
    itself: Field,
    coming: u64,
    unformed: u64,
    code: Area,
    init_code: Area,
    read_only: Area,
    /// Points to the full table while the module starts.
    kallsyms: Field,
    core_kallsyms: Field,
    /// `symtab`, `num_symtab`, `strtab` and `typetab` of a `struct mod_kallsyms`.
    symbols: [Field; 4],
    /// The count, the addresses and the entries.
    orc: Option<[Field; 3]>,
}

/// One of a module's allocations, or a part of one.
struct Area {
    base: Field,
    from: Option<Field>,
    to: Field,
}

impl Area {
    fn read(&self, memory: &mut dyn Memory, module: u64) -> Option<Range<u64>> {
        let base = self.base.read(memory, module)?;
        let from = self.from.map_or(Some(0), |from| from.read(memory, module))?;
        Some(base.checked_add(from)?..base.checked_add(self.to.read(memory, module)?)?)
    }
}

fn fields<const N: usize>(types: &Types, owner: &str, names: [&str; N]) -> Option<[Field; N]> {
    let all = names.iter().map(|name| types.field(&format!("{owner}.{name}")));
    all.collect::<Option<Vec<_>>>()?.try_into().ok()
}

impl Modules {
    /// `None` for a kernel that cannot load any.
    pub fn new(types: &Types) -> Option<Self> {
        // Since Linux 6.4 each kind of memory is an allocation of its own.
        let apart = |kind: &str| {
            let owner = format!("module.mem[{}]", types.constant(kind)?);
            fields(types, &owner, ["base", "size"]).map(|[base, to]| Area { base, from: None, to })
        };
        let together = |layout: &str, from: Option<&str>, to: &str| {
            let field = |name: &str| types.field(&format!("module.{layout}.{name}"));
            Some(Area { base: field("base")?, from: from.and_then(field), to: field(to)? })
        };
        let names = ["list", "state", "name", "mkobj.mod", "kallsyms", "core_kallsyms"];
        let [list, state, name, itself, kallsyms, core_kallsyms] = fields(types, "module", names)?;
        Some(Self {
            list,
            state,
            name,
            itself,
            coming: types.constant("MODULE_STATE_COMING")? as u64,
            unformed: types.constant("MODULE_STATE_UNFORMED")? as u64,
            code: apart("MOD_TEXT").or_else(|| together("core_layout", None, "text_size"))?,
            init_code: apart("MOD_INIT_TEXT")
                .or_else(|| together("init_layout", None, "text_size"))?,
            read_only: apart("MOD_RODATA")
                .or_else(|| together("core_layout", Some("text_size"), "ro_size"))?,
            kallsyms,
            core_kallsyms,
            symbols: fields(types, "mod_kallsyms", ["symtab", "num_symtab", "strtab", "typetab"])?,
            orc: fields(types, "module.arch", ["num_orcs", "orc_unwind_ip", "orc_unwind"]),
        })
    }
}

impl Source for Modules {
    fn entries(&self, memory: &mut dyn Memory, node: u64) -> Option<Vec<Entry>> {
        let module = node.wrapping_sub(self.list.offset);
        let state = self.state.read(memory, module).filter(|&state| state != self.unformed)?;
        (self.itself.read(memory, module)? == module).then_some(())?;
        let name = self.name.text(memory, module).filter(|name| !name.is_empty())?;
        let entry = |name, range| Entry { kind: ObjectKind::Module, node, name, range };
        // To a reader, two stretches of one name, build and size are the same code.
        let init = (state == self.coming).then(|| self.init_code.read(memory, module)).flatten();
        let init = init.map(|range| entry(format!("init/{name}"), range));
        Some([entry(name, self.code.read(memory, module)?)].into_iter().chain(init).collect())
    }

    fn parts(&self, memory: &mut dyn Memory, entry: &Entry) -> Option<Parts> {
        let module = entry.node.wrapping_sub(self.list.offset);
        // The full table is freed with the code for starting, so only that code is named by it.
        let table = match self.code.read(memory, module)? == entry.range {
            true => self.core_kallsyms.at(module),
            false => self.kallsyms.read(memory, module)?,
        };
        let [symbols, count, names, after_names] = self.symbols.map(|it| it.read(memory, table));
        let orc = self.orc.map(|fields| fields.map(|it| it.read(memory, module).unwrap_or(0)));
        let [orc_count, orc_addresses, orc] = orc.unwrap_or_default();
        Some(Parts {
            code: Block::new(entry.range.clone()),
            read_only: Block::new(self.read_only.read(memory, module)?),
            symbols: Block::of_array(symbols?, count?, SYMBOL as u64),
            names: Block::new(names?..after_names?),
            orc_addresses: Block::of_array(orc_addresses, orc_count, 4),
            orc: Block::of_array(orc, orc_count, 6),
        })
    }

    fn functions(&self, entry: &Entry, parts: &Parts) -> SymbolTable {
        let mut table = TableBuilder::default();
        for symbol in parts.symbols.bytes.as_chunks::<SYMBOL>().0 {
            let field = |bytes: Range<usize>| {
                symbol[bytes].iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
            };
            let (name, info, address, size) =
                (field(0..4), field(4..5), field(8..16), field(16..24));
            let name = parts.names.bytes.get(name as usize..).and_then(until_nul);
            let binding = match info >> 4 {
                0 => SymbolBinding::Local,
                1 => SymbolBinding::Global,
                _ => SymbolBinding::Weak,
            };
            if let Some(name) = name.filter(|_| entry.range.contains(&address)) {
                table.add_code(address, size.min(entry.range.end - address), name, binding);
            }
        }
        table.add_other(entry.range.end, b"");
        table.finish()
    }
}

fn until_nul(bytes: &[u8]) -> Option<&[u8]> {
    const LONGEST_NAME: usize = 512;
    Some(&bytes[..memchr::memchr(0, &bytes[..bytes.len().min(LONGEST_NAME)])?])
}

impl Parts {
    /// With its address. Few kernels keep it in the `struct module`, but the note is always loaded.
    pub fn build_id(&self) -> Option<(BuildId, u64)> {
        let Block { start, bytes, .. } = &self.read_only;
        let id = kernel_image::build_id(bytes)?;
        Some((BuildId::new(id)?, start.wrapping_add(memchr::memmem::find(bytes, id)? as u64)))
    }

    /// `kernel` tells how the entries are numbered.
    pub fn orc(&self, kernel: Option<&Orc>) -> Option<Orc> {
        let Block { start, bytes, .. } = &self.orc_addresses;
        (!bytes.is_empty()).then_some(())?;
        Orc::parse(LinkAddress(*start), bytes, &self.orc.bytes, Some(kernel?))
    }
}
