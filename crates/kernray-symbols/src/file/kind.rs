//! The kinds of symbol file, told by their content.

use super::load_addresses::LoadAddresses;
use super::{kernel_image, linker_map, list, perf_map, text};
use crate::elf::Elf;

/// Enough to get past a banner or a page of undefined symbols.
pub const HEAD: u64 = 16 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Kind {
    Elf,
    KernelImage,
    #[default]
    List,
    LinkerMap,
    PerfMap,
    LoadAddresses,
}

impl Kind {
    /// Whether it can hold code or DWARF, as no text does.
    pub fn is_binary(self) -> bool {
        matches!(self, Self::Elf | Self::KernelImage)
    }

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

    pub(super) fn of_text(text: &[u8]) -> Option<Self> {
        let head = &text[..text.len().min(HEAD as usize)];
        match () {
            () if linker_map::looks_like(&text::with_newlines(head)) => Some(Self::LinkerMap),
            () if !LoadAddresses::parse(head).is_empty() => Some(Self::LoadAddresses),
            () if perf_map::looks_like(head) => Some(Self::PerfMap),
            () => list::looks_like(head).then_some(Self::List),
        }
    }
}
