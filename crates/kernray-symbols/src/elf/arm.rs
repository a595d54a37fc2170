//! Which parts of an ARM file's code are Thumb, and which are data.

use kernray_model::{Family, LinkAddress};
use object::elf;

use super::Elf;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// In the architecture's usual instruction set.
    Code,
    Thumb,
    Data,
}

/// Where the content changes, in order of address.
pub struct ContentMap {
    changes: Vec<(LinkAddress, Content)>,
    /// For a file without symbols, the entry point is all there is to go by.
    usual: Content,
}

impl ContentMap {
    /// Goes by mapping symbols, and by the lowest bit of each function's address.
    pub fn of<'a>(files: impl Iterator<Item = &'a Elf>) -> Self {
        let mut map = Self { changes: Vec::new(), usual: Content::Code };
        for file in files.filter(|file| file.family == Some(Family::Arm)) {
            if file.entry.0 & 1 == 1 {
                map.usual = Content::Thumb;
            }
            map.add(file);
        }
        map.changes.sort_by_key(|&(address, _)| address);
        map
    }

    fn add(&mut self, file: &Elf) -> Option<()> {
        file.each_symbol(file.symbol_table()?, |symbol| {
            let Some(section) = file.sections.get(symbol.section).filter(|it| it.is_code()) else {
                return;
            };
            let content = match symbol.name.split(|&byte| byte == b'.').next() {
                Some(b"$a" | b"$x") => Content::Code,
                Some(b"$t") => Content::Thumb,
                Some(b"$d") => Content::Data,
                _ if symbol.kind != elf::STT_FUNC => return,
                _ if symbol.value & 1 == 1 => Content::Thumb,
                _ => Content::Code,
            };
            let base = if file.is_relocatable { section.address.0 } else { 0 };
            self.changes.push((LinkAddress(base.wrapping_add(symbol.value) & !1), content));
        })
    }

    pub fn at(&self, address: LinkAddress) -> Content {
        let before = &self.changes[..self.changes.partition_point(|change| change.0 <= address)];
        before.last().map_or(self.usual, |&(_, content)| content)
    }
}
