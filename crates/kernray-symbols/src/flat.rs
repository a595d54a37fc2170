//! Linux code that is no ELF file, but a stretch of memory: in a boot image, from `_text` on.

use std::sync::OnceLock;

use kernray_model::LinkAddress;

use crate::os::PAGE;
use crate::table::SymbolTable;

/// From the image's first byte to `_stext`, where the symbols begin.
const LONGEST_HEAD: u64 = 4 << 20;
const WITNESSES: usize = 256;

pub struct FlatImage {
    bytes: Vec<u8>,
    start: OnceLock<Option<u64>>,
}

impl FlatImage {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, start: OnceLock::new() }
    }

    pub fn at(start: u64, bytes: Vec<u8>) -> Self {
        Self { bytes, start: Some(start).into() }
    }

    /// From an address to the end. `table` is the kernel's own.
    pub fn starting_at(&self, address: LinkAddress, table: &SymbolTable) -> Option<&[u8]> {
        let start = || table.landmarks.get("_text").map(|it| it.0).or_else(|| self.infer(table));
        self.after((*self.start.get_or_init(start))?, address.0)
    }

    fn after(&self, start: u64, address: u64) -> Option<&[u8]> {
        self.bytes.get(usize::try_from(address.checked_sub(start)?).ok()?..)
    }

    /// Without CONFIG_KALLSYMS_ALL there is no `_text`. But many functions begin with one and the
    /// same instruction, and only at the right start do the symbols point to those.
    fn infer(&self, table: &SymbolTable) -> Option<u64> {
        let first = table.landmarks.get("_stext")?.0 & !(PAGE - 1);
        let step = (table.functions().count() / WITNESSES).max(1);
        let functions: Vec<u64> = table.functions().step_by(step).map(|it| it.0.0).collect();
        let alike = |start: u64| {
            let opening = |&function: &u64| self.after(start, function)?.first_chunk::<4>();
            let mut openings: Vec<_> =
                functions.iter().filter_map(opening).filter(|&&it| it != [0; 4]).collect();
            openings.sort_unstable();
            openings.chunk_by(PartialEq::eq).map(<[_]>::len).max().unwrap_or(0)
        };
        let starts = (first.saturating_sub(LONGEST_HEAD)..=first).step_by(PAGE as usize);
        let mut scores: Vec<_> = starts.map(|start| (alike(start), start)).collect();
        scores.sort_unstable();
        let ((best, start), (second, _)) = (scores.pop()?, scores.pop()?);
        (best > 2 * second).then_some(start)
    }
}
