//! Learns which memory a thread's samples read, so that it takes one round trip and not a dozen.
//!
//! A sample reads a stack, and on Linux a task, its maps and the modules on the stack. The next
//! sample of that thread reads much the same.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::vm::Cpu;

/// A read fails as a whole, so none crosses into a page that may be unmapped.
pub const PAGE: u64 = 4096;
/// Reads that lie closer together than this cost less as one request.
const WIDEST_GAP: u64 = 384;
/// No two threads' stacks lie within so many low bits of address, at least in Linux.
const STACK_BITS: u32 = 14;
const MOST_PIECES: usize = 32;
const MOST_THREADS: usize = 512;

/// A piece gains this each time that it is needed, and loses 1 each time that it is not.
const GAIN: u8 = 3;
const BEST_SCORE: u8 = 3 * GAIN;

/// What one request reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub is_physical: bool,
    pub start: u64,
    pub len: u64,
}

impl Piece {
    pub fn within_page(is_physical: bool, start: u64, len: u64) -> Self {
        Self { is_physical, start, len: len.min(PAGE - start % PAGE) }
    }

    /// Where in this piece another begins.
    pub fn offset_of(&self, other: &Self) -> Option<u64> {
        let offset = other.start.wrapping_sub(self.start);
        (offset < self.len && other.is_physical == self.is_physical).then_some(offset)
    }

    fn in_page(&self) -> Range<u64> {
        self.start % PAGE..self.start % PAGE + self.len
    }

    /// One piece for both, if they are near enough.
    fn joined(&self, other: &Self, max_read: u64) -> Option<Self> {
        let (own, others) = (self.in_page(), other.in_page());
        let len = own.end.max(others.end) - own.start.min(others.start);
        let is_near = self.start / PAGE == other.start / PAGE
            && self.is_physical == other.is_physical
            && len <= max_read.min(self.len + other.len + WIDEST_GAP);
        is_near.then(|| Self { start: self.start.min(other.start), len, ..*self })
    }
}

/// An address space, and where the stack lies.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Thread(u64, Option<u64>);

impl Thread {
    pub fn of(cpu: &Cpu) -> Self {
        Self(cpu.space, cpu.registers.stack_pointer().map(|top| top.0 >> STACK_BITS))
    }
}

/// Of one CPU.
#[derive(Clone, Default)]
pub struct Prefetch {
    /// Each with its score.
    pieces: FxHashMap<Thread, Vec<(Piece, u8)>>,
    /// Of the last two samples.
    recent: [Option<Thread>; 2],
}

impl Prefetch {
    /// Those that it has needed more than once of late.
    pub fn of(&self, thread: Thread) -> Vec<Piece> {
        let known = self.pieces.get(&thread).into_iter().flatten();
        known.filter(|(_, score)| *score > GAIN).map(|(piece, _)| piece.clone()).collect()
    }

    /// What is worth asking for together with the registers, before those tell the thread.
    pub fn predicted(&self) -> Vec<Piece> {
        let [before, last] = self.recent;
        last.filter(|_| before == last).map(|thread| self.of(thread)).unwrap_or_default()
    }

    pub fn learn(&mut self, thread: Thread, needed: &[Piece], max_read: u64) {
        self.recent = [self.recent[1], Some(thread)];
        if self.pieces.len() == MOST_THREADS {
            self.pieces.clear();
        }
        let known = self.pieces.entry(thread).or_default();
        let mut is_needed = vec![false; known.len()];
        for piece in needed {
            let mut joins =
                known.iter().map(|(other, _)| other.joined(piece, max_read)).enumerate();
            match joins.find_map(|(index, joined)| Some((index, joined?))) {
                Some((index, joined)) => (known[index].0, is_needed[index]) = (joined, true),
                None if known.len() < MOST_PIECES => {
                    known.push((piece.clone(), 0));
                    is_needed.push(true);
                }
                None => {}
            }
        }
        for ((_, score), is_needed) in known.iter_mut().zip(is_needed) {
            *score = if is_needed { BEST_SCORE.min(*score + GAIN) } else { *score - 1 };
        }
        known.retain(|(_, score)| *score > 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(start: u64, len: u64) -> Piece {
        Piece { is_physical: false, start, len }
    }

    #[test]
    fn threads_that_take_turns_each_get_what_they_keep_reading() {
        let (mut prefetch, threads) =
            (Prefetch::default(), [Thread(1, Some(1)), Thread(1, Some(2))]);
        for turn in 0..3 {
            let once = at(0x9_0000 + turn * PAGE, 8);
            prefetch.learn(threads[0], &[at(0x4f00, 8), at(0x4ff8, 8), at(0x5000, 8), once], 2048);
            prefetch.learn(threads[1], &[at(0x8000, 16)], 2048);
        }
        assert_eq!(prefetch.of(threads[0]), [at(0x4f00, 0x100), at(0x5000, 8)]);
        assert_eq!(prefetch.predicted(), []);
        prefetch.learn(threads[1], &[], 2048);
        assert_eq!(prefetch.predicted(), [at(0x8000, 16)]);
    }
}
