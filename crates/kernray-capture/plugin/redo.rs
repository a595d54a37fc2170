//! Notices blocks that are cut short by an access to a device.
//!
//! When an instruction other than a block's last turns out to make one, QEMU abandons the block and
//! runs that instruction again in a block of its own. That has no callbacks but those for the access.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use crate::block::Block;
use crate::qemu::{Access, Cpu, Translation};
use crate::{counting, cpus, follow};

thread_local! {
    /// With `-icount`, QEMU trims a block to end as a timer fires. This is what is left to run of
    /// one; until 8.2, even its last instruction may be run again.
    static TRIMMED: Cell<Option<(&'static Block, &'static [u64])>> = const { Cell::new(None) };
}

/// A block that ends inside another: a trimmed one, or one that runs an instruction again.
struct Piece {
    block: &'static Block,
    whole: &'static Block,
    is_trimmed: AtomicBool,
    /// An instruction may both load and store, so only accesses like its first count.
    first_access: AtomicU32,
}

pub fn instrument(translation: &Translation, block: &'static Block) {
    let Some(whole) = Block::going_on_after(block.addresses[block.addresses.len() - 1]) else {
        return;
    };
    let (is_trimmed, first_access) = Default::default();
    let piece = Box::leak(Box::new(Piece { block, whole, is_trimmed, first_access }));
    translation.call(on_start, Access::None, piece);
    translation.call_at_last(on_last, on_last_access, piece);
}

extern "C" fn on_start(_: Cpu, piece: &'static Piece) {
    piece.is_trimmed.store(true, Relaxed);
    TRIMMED.set(Some((piece.block, piece.block.addresses)));
}

extern "C" fn on_last(_: Cpu, Piece { block, .. }: &'static Piece) {
    TRIMMED.set(Some((block, &block.addresses[block.addresses.len() - 1..])));
}

extern "C" fn on_last_access(cpu: Cpu, access: u32, _: u64, piece: &'static Piece) {
    let (address, trimmed) = (piece.block.addresses[0], TRIMMED.take());
    let first = piece.first_access.compare_exchange(0, access, Relaxed, Relaxed);
    if piece.is_trimmed.load(Relaxed) || first.is_err_and(|first| first != access) {
        return;
    }
    let cut = trimmed.filter(|(_, left)| left.contains(&address)).map_or(piece.whole, |it| it.0);
    if let Some(rest) = cut.after(address) {
        let cpu = cpus::running(cpu);
        follow::cut_short(cpu, rest[0]);
        counting::take_back(cpu, cut, rest);
    }
}
