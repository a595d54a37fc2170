//! Names the stubs through which a program calls its libraries. No symbol table lists them.

use object::elf;
use rustc_hash::FxHashMap;

use super::Elf;
use super::relocation::Relocation;
use super::symbols::SymbolNames;
use crate::arch::Plt;
use crate::table::{SymbolBinding, TableBuilder};

impl Elf {
    pub fn add_plt_entries(&self, builder: &mut TableBuilder) -> Option<()> {
        let slots = self.relocations(self.section(".rela.plt").or(self.section(".rel.plt"))?)?;
        let imports = self.section_of_kind(elf::SHT_DYNSYM).and_then(|it| self.symbol_names(it));
        let mut allowance = imports.as_ref().map_or(0, SymbolNames::allowance);
        let mut add = |address: u64, size: u64, slot: &Relocation| {
            let name = match imports.as_ref().and_then(|names| names.get(slot.symbol)) {
                Some(name) => {
                    allowance = allowance.checked_sub(name.len())?;
                    [name, &b"@plt"[..]].concat()
                }
                None => format!("*ABS*+{:#x}@plt", slot.addend.unwrap_or(0)).into_bytes(),
            };
            builder.add_code(address, size, &name, SymbolBinding::Global);
            Some(())
        };
        match self.isa().plt? {
            Plt::InOrder { header, stub } => {
                // With Intel's CET, the stubs that are called have a section of their own.
                let second = self.section(".plt.sec").map(|plt| (plt, 0));
                let (plt, header) = second.or_else(|| Some((self.section(".plt")?, header)))?;
                // Any other size means another layout, in which counting would give wrong names.
                if plt.size == header + stub * slots.len() as u64 {
                    for (index, slot) in (0..).zip(&slots) {
                        add(plt.address.0.wrapping_add(header + index * stub), stub, slot)?;
                    }
                }
            }
            Plt::Decoded { stub_len, slot } => {
                let others = self.section(".rela.dyn").and_then(|it| self.relocations(it));
                let imported = others.iter().flatten().filter(|slot| slot.symbol != 0);
                let by_address: FxHashMap<_, _> =
                    slots.iter().chain(imported).map(|slot| (slot.offset, slot)).collect();
                for plt in
                    self.sections.iter().filter(|it| it.is_code() && it.name.starts_with(".plt"))
                {
                    let code = self.data(plt)?;
                    let len = stub_len(&code);
                    for (index, stub) in code.chunks_exact(len).enumerate() {
                        let address = plt.address.0.wrapping_add((index * len) as u64);
                        let slot = slot(stub).map(|distance| address.wrapping_add_signed(distance));
                        if let Some(slot) = slot.and_then(|slot| by_address.get(&slot)) {
                            add(address, len as u64, slot)?;
                        }
                    }
                }
            }
        }
        Some(())
    }
}
