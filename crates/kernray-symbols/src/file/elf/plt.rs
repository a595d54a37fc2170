//! Names the stubs through which a program calls its libraries. No symbol table lists them.

use kernray_model::{Arch, Family};
use object::elf;
use rustc_hash::FxHashMap;

use super::Elf;
use super::relocation::Relocation;
use crate::table::{Binding, TableBuilder};

impl Elf {
    pub fn add_plt_entries(&self, builder: &mut TableBuilder) -> Option<()> {
        let slots = self.relocations(self.section(".rela.plt").or(self.section(".rel.plt"))?)?;
        let mut imports = Vec::new();
        if let Some(table) = self.sections.iter().find(|section| section.kind == elf::SHT_DYNSYM) {
            self.each_symbol(table, |symbol| imports.push(symbol.name.to_vec()));
        }
        let mut add = |address: u64, size: u64, slot: &Relocation| {
            let name = match imports.get(slot.symbol).filter(|name| !name.is_empty()) {
                Some(name) => [name, &b"@plt"[..]].concat(),
                None => format!("*ABS*+{:#x}@plt", slot.addend.unwrap_or(0)).into_bytes(),
            };
            builder.add_code(address, size, &name, Binding::Global);
        };
        if self.arch()? == Arch::X86_64 {
            // Stubs and slots need not be in the same order here, so follow each stub's jump.
            let others = self
                .section(".rela.dyn")
                .and_then(|section| self.relocations(section))
                .unwrap_or_default();
            let imported = others.iter().filter(|slot| slot.symbol != 0);
            let by_address: FxHashMap<_, _> =
                slots.iter().chain(imported).map(|slot| (slot.offset, slot)).collect();
            for section in self
                .sections
                .iter()
                .filter(|section| section.is_code() && section.name.starts_with(".plt"))
            {
                let code = self.data(section)?;
                let size = if code.get(6..8) == Some(b"\x66\x90") { 8 } else { 16 };
                for (index, stub) in code.chunks_exact(size).enumerate() {
                    let address = section.address.0.wrapping_add((index * size) as u64);
                    if let Some(slot) =
                        jump_slot(stub, address).and_then(|slot| by_address.get(&slot))
                    {
                        add(address, size as u64, slot);
                    }
                }
            }
            return Some(());
        }
        let (plt, header, size) = match (self.section(".plt.sec"), self.arch()?) {
            (Some(second), Arch::I386) => (second, 0, 16),
            (_, Arch::I386) => (self.section(".plt")?, 16, 16),
            (_, Arch::ARM) => (self.section(".plt")?, 20, 12),
            (_, Arch { family: Family::Arm | Family::RiscV | Family::LoongArch, .. }) => {
                (self.section(".plt")?, 32, 16)
            }
            (_, Arch { family: Family::S390, .. }) => (self.section(".plt")?, 32, 32),
            _ => return None,
        };
        // Any other size means another layout, in which counting would give wrong names.
        if plt.size == header + size * slots.len() as u64 {
            (0..).zip(&slots).for_each(|(index, slot)| {
                add(plt.address.0.wrapping_add(header + index * size), size, slot)
            });
        }
        Some(())
    }
}

/// The slot in `[endbr64] [bnd] jmp *slot(%rip)`.
fn jump_slot(stub: &[u8], address: u64) -> Option<u64> {
    let code = stub.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(stub);
    let (distance, rest) = code
        .strip_prefix(b"\xf2")
        .unwrap_or(code)
        .strip_prefix(b"\xff\x25")?
        .split_first_chunk()?;
    Some(
        address
            .wrapping_add((stub.len() - rest.len()) as u64)
            .wrapping_add_signed(i32::from_le_bytes(*distance).into()),
    )
}
