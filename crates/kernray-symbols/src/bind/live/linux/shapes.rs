//! Finds the kernel's tables by their shapes. Older kernels list the bounds of their sections only
//! with `CONFIG_KALLSYMS_ALL`.

use std::ops::Range;

use memchr::memmem;

use super::block::Block;
use crate::file::kernel_image;

/// The magic number, version 1, no flags, and the length of the header.
const BTF_HEADER: [u8; 8] = [0x9f, 0xeb, 1, 0, 24, 0, 0, 0];
/// Other tables of addresses in the code are sorted too, but shorter than even a small kernel's.
const FEWEST_ORC_ENTRIES: usize = 16 << 10;

/// The note with the build id.
pub fn notes(image: &Block) -> Option<Block> {
    /// Three numbers and the owner's name.
    const HEAD: usize = 16;
    let id = kernel_image::build_id(&image.bytes)?;
    let at = memmem::find(&image.bytes, &[b"GNU\0", id].concat())? + 4;
    image.part(at.checked_sub(HEAD)?..at + id.len())
}

/// The longest, since the kernel may embed BPF programs with their own.
pub fn btf(image: &Block) -> Option<Block> {
    let extent = |at: usize| {
        let [.., names, names_len] = image.bytes.get(at..at + 24)?.as_chunks().0 else {
            return None;
        };
        let len = [names, names_len]
            .map(|&it| u32::from_le_bytes(it) as usize)
            .into_iter()
            .try_fold(24, usize::checked_add)?;
        Some(at..at.checked_add(len)?).filter(|it| it.end <= image.bytes.len())
    };
    image.part(
        memmem::find_iter(&image.bytes, &BTF_HEADER).filter_map(extent).max_by_key(Range::len)?,
    )
}

/// ORC's addresses, which are sorted and each relative to itself, and the entries that follow them.
pub fn orc(image: &Block, text: &Range<u64>) -> Option<(Block, Block)> {
    let first = text.end.checked_sub(image.start)?.checked_next_multiple_of(4)?;
    let first = usize::try_from(first).ok()?;
    let words = image.bytes.get(first..)?.as_chunks().0.iter().map(|&it| i32::from_le_bytes(it));
    let (mut longest, mut run, mut last) = (0..0, 0..0, 0);
    for (distance, at) in words.zip((first..).step_by(4)) {
        let target = image.start.wrapping_add(at as u64).wrapping_add_signed(distance.into());
        // The code for booting lies after the table, and nothing lies within it.
        let goes_on = run.end == at
            && target >= last
            && distance.unsigned_abs() > 1 << 8
            && target - text.start < 1 << 28;
        run = match () {
            () if goes_on => run.start..at + 4,
            () if text.contains(&target) => at..at + 4,
            () => continue,
        };
        last = target;
        if run.len() > longest.len() {
            longest = run.clone();
        }
    }
    let count = Some(longest.len() / 4).filter(|&count| count >= FEWEST_ORC_ENTRIES)?;
    Some((image.part(longest.clone())?, image.part(longest.end..longest.end + 6 * count)?))
}
