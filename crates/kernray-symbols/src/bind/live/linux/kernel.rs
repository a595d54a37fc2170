//! The kernel's own image: its symbols, identity, unwind tables and types.

use std::ops::Range;
use std::sync::Arc;

use kernray_model::{Arch, BuildId, Family, LinkAddress, RuntimeAddress, Shift};

use super::block::{Block, Stall};
use super::loadable::Loadables;
use super::seen::Seen;
use super::shapes;
use super::tasks::Tasks;
use crate::file::kernel_image::{self, KernelSymbol};
use crate::live::Stop;
use crate::table::{SymbolTable, TableBuilder};
use crate::types::Types;
use crate::unwind::Orc;
use crate::{CodeImage, build_id_in_notes};

/// The read-only data ends within this distance of kallsyms.
const LONGEST_DATA: u64 = 16 << 20;

pub struct Kernel {
    pub image: Seen,
    pub text: Range<u64>,
    /// As `uname -r` prints it.
    pub release: Option<String>,
    /// The bytes of its ELF notes. Another build, or a boot at another address, has others there.
    pub notes: Block,
    /// `None` without types.
    pub loadables: Option<Loadables>,
    pub tasks: Option<Tasks>,
}

/// kallsyms, in order of address. Without `CONFIG_KALLSYMS_ALL` it has no variables.
#[derive(Default)]
pub struct Symbols {
    all: Vec<KernelSymbol>,
    release: Option<String>,
}

/// The copies that are made once.
#[derive(Default)]
pub struct Tables {
    /// With the code for booting and whatever lies between, which may be the other tables.
    code: Block,
    notes: Block,
    btf: Block,
    orc_addresses: Block,
    orc: Block,
}

impl Symbols {
    /// `block` reaches from the code at `anchor` to past the table.
    pub fn decode(block: &Block, anchor: u64) -> Option<Self> {
        let all = kernel_image::read_loaded(&block.bytes, block.start, anchor).ok()?;
        let symbols = Self { all, release: kernel_image::release(&block.bytes) };
        Some(symbols).filter(|it| it.text().start > 0 && it.text().contains(&anchor))
    }

    /// `None` if several have the name.
    pub fn get(&self, name: &str) -> Option<u64> {
        let mut named = self.all.iter().filter(|symbol| symbol.name == name);
        named.next().filter(|_| named.next().is_none()).map(|symbol| symbol.address)
    }

    fn table(&self) -> SymbolTable {
        let mut table = TableBuilder::default();
        for KernelSymbol { address, kind, name } in &self.all {
            table.add_listed(*address, 0, *kind, name.as_bytes());
        }
        table.finish()
    }

    fn section(&self, name: &str) -> Block {
        let bound = |end| self.get(&format!("__{end}_{name}"));
        bound("start")
            .zip(bound("stop"))
            .map(|(start, end)| Block::new(start..end))
            .unwrap_or_default()
    }

    fn text(&self) -> Range<u64> {
        self.get("_stext").unwrap_or(0)..self.get("_etext").unwrap_or(0)
    }
}

impl Tables {
    /// `known` ends a little after kallsyms.
    pub fn listed_in(symbols: &Symbols, known: &Block) -> Self {
        let (text, notes, orc) =
            (symbols.text(), symbols.section("notes"), symbols.section("orc_unwind"));
        let boot_code_end = symbols.get("_einittext").unwrap_or(0).max(text.end);
        let end = match () {
            // ORC describes the code for booting, whose bytes then add nothing.
            () if orc.len > 0 => text.end,
            // RISC-V has the data after that code, where the others have it before.
            () if notes.len == 0 && boot_code_end < known.end() => {
                known.end().saturating_add(LONGEST_DATA)
            }
            () => boot_code_end,
        };
        let (btf, orc_addresses) = (symbols.section("BTF"), symbols.section("orc_unwind_ip"));
        Self { code: Block::new(text.start..end), notes, btf, orc_addresses, orc }
    }

    /// Every kernel has notes, so without their bounds it lists those of no table.
    fn completed(self, arch: Arch, text: &Range<u64>) -> Self {
        if self.notes.len > 0 {
            return self;
        }
        let code = self.code;
        let orc = (arch.family == Family::X86).then(|| shapes::orc(&code, text));
        let (orc_addresses, orc) = orc.flatten().unwrap_or_default();
        let [notes, btf] = [shapes::notes, shapes::btf].map(|find| find(&code).unwrap_or_default());
        Self { code, notes, btf, orc_addresses, orc }
    }

    /// Only the code may have holes, where the kernel has freed what it booted with.
    pub fn fill(&mut self, stop: &mut Stop, known: &Block) -> Result<(), Stall> {
        let Self { code, notes, btf, orc_addresses, orc } = self;
        for table in [notes, btf, orc_addresses, orc] {
            table.fill(stop.memory, stop.deadline, known)?;
        }
        loop {
            match code.fill(stop.memory, stop.deadline, known) {
                Err(Stall::Unreadable) => code.skip_hole(),
                result => return result,
            }
        }
    }
}

impl Kernel {
    /// A `given` file of the same build makes up for the types and variables that memory lacks.
    pub fn new(
        arch: Arch,
        symbols: &Symbols,
        tables: Tables,
        given: Option<Arc<CodeImage>>,
    ) -> Self {
        let Tables { code, notes, btf, orc_addresses, orc } =
            tables.completed(arch, &symbols.text());
        let (text, build_id) = (symbols.text(), build_id_in_notes(&notes.bytes));
        // The plugin's guest waits for these.
        let (orc, (table, types)) = rayon::join(
            || Orc::parse(LinkAddress(orc_addresses.start), &orc_addresses.bytes, &orc.bytes, None),
            || rayon::join(|| symbols.table(), || Types::from_btf(btf.bytes)),
        );
        let image = CodeImage::in_memory(arch, build_id, table, (code.start, code.bytes), orc);

        let given = given.filter(|file| build_id.is_some() && file.build_id() == build_id);
        let in_file = |name: &str| {
            let file = given.as_ref()?;
            let shift = Shift::between(file.address_of("_stext")?, RuntimeAddress(text.start));
            let address = file.elves().find_map(|elf| elf.data_symbol(name.as_bytes()))?;
            // x86-64 had offsets for its per-CPU variables, which KASLR does not move.
            Some(if address.0 >> 63 == 0 {
                RuntimeAddress(address.0)
            } else {
                shift.apply(address)
            })
        };
        let symbol = |name: &str| symbols.get(name).map(RuntimeAddress).or_else(|| in_file(name));
        let types = types.or_else(|| Types::of(given.as_ref()?));
        let loadables = types.as_ref().map(|types| Loadables::new(types, &symbol, &image));
        let tasks = types.as_ref().and_then(|types| Tasks::new(types, &symbol, arch));
        let release = symbols.release.clone();
        Self { image: Seen::new(image), text, release, notes, loadables, tasks }
    }

    pub fn build_id(&self) -> Option<BuildId> {
        self.image.code.build_id()
    }
}
