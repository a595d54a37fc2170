//! Which parts of an ARM file's code are Thumb, and which are data.

use std::ops::Range;

use kernray_model::{Family, LinkAddress};
use object::elf;

use super::Elf;
use super::symbols::ElfSymbol;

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
            let visit = |symbol: ElfSymbol| map.changes.extend(change_at(symbol));
            file.symbol_table().and_then(|table| file.map_symbols(table, visit));
        }
        map.changes.sort_by_key(|&(address, _)| address);
        map
    }

    /// Where a range ends without any data that it ends in.
    pub fn end_of_code(&self, range: Range<LinkAddress>) -> LinkAddress {
        let before = &self.changes[..self.changes.partition_point(|change| change.0 < range.end)];
        let data =
            before.iter().rev().take_while(|it| it.0 >= range.start && it.1 == Content::Data);
        data.last().map_or(range.end, |&(start, _)| start)
    }

    pub fn at(&self, address: LinkAddress) -> Content {
        let before = &self.changes[..self.changes.partition_point(|change| change.0 <= address)];
        before.last().map_or(self.usual, |&(_, content)| content)
    }
}

fn change_at(symbol: ElfSymbol) -> Option<(LinkAddress, Content)> {
    let content = match symbol.name.split(|&byte| byte == b'.').next()? {
        b"$a" | b"$x" => Content::Code,
        b"$t" => Content::Thumb,
        b"$d" => Content::Data,
        _ if symbol.kind != elf::STT_FUNC => return None,
        _ if symbol.value & 1 == 1 => Content::Thumb,
        _ => Content::Code,
    };
    symbol.section?.is_code().then_some((LinkAddress(symbol.value & !1), content))
}
