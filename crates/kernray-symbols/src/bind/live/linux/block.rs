//! Copies and decodes large tables without holding the guest for long.

use std::ops::Range;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use kernray_model::RuntimeAddress;
use kernray_model::unwind::Memory;

use crate::live::GuestMemory;

/// The deadline is checked after so many bytes. A kernel's sections are aligned to no less.
pub const CHUNK: u64 = 64 << 10;
/// No table, and no kernel's code, is longer.
pub const LONGEST_BLOCK: u64 = 128 << 20;

pub fn read_array<const N: usize>(memory: &mut dyn Memory, address: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    memory.read(RuntimeAddress(address), &mut bytes).ok().map(|()| bytes)
}

pub fn read_pointer(memory: &mut dyn Memory, address: u64) -> Option<u64> {
    read_array(memory, address).map(u64::from_le_bytes)
}

/// A copy of a stretch of memory, as far as it has got.
#[derive(Default)]
pub struct Block {
    pub start: u64,
    pub bytes: Vec<u8>,
    pub len: u64,
}

/// Why a copy is not complete.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stall {
    OutOfTime,
    Unreadable,
}

impl Block {
    /// It is empty if the range makes no sense.
    pub fn new(Range { start, end }: Range<u64>) -> Self {
        let len = end.checked_sub(start).filter(|&len| len <= LONGEST_BLOCK).unwrap_or(0);
        Self { start, bytes: Vec::new(), len }
    }

    pub fn of_array(start: u64, count: u64, size: u64) -> Self {
        Self::new(start..start.wrapping_add(count.saturating_mul(size)))
    }

    /// Copies more. What `known` holds is not read again.
    pub fn fill(
        &mut self,
        memory: &mut dyn GuestMemory,
        deadline: Option<Instant>,
        known: &Self,
    ) -> Result<(), Stall> {
        self.bytes.reserve((self.len as usize).saturating_sub(self.bytes.len()));
        while let (address, len @ 1..) = self.next_chunk() {
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Err(Stall::OutOfTime);
            }
            if let Some(bytes) = known.get(address, len) {
                self.bytes.extend_from_slice(bytes);
                continue;
            }
            let mut chunk = vec![0; len];
            let read = memory.read_block(RuntimeAddress(address), &mut chunk);
            self.bytes.extend_from_slice(&chunk[..read]);
            if read < len {
                return Err(Stall::Unreadable);
            }
        }
        Ok(())
    }

    /// Takes the rest of a chunk that cannot be read for zeros.
    pub fn skip_hole(&mut self) {
        self.bytes.extend_from_slice(&vec![0; self.next_chunk().1]);
    }

    /// Of what has been copied.
    pub fn end(&self) -> u64 {
        self.start.wrapping_add(self.bytes.len() as u64)
    }

    /// A copy of the bytes at some offsets.
    pub fn part(&self, offsets: Range<usize>) -> Option<Self> {
        let (start, len) = (self.start.wrapping_add(offsets.start as u64), offsets.len() as u64);
        Some(Self { start, bytes: self.bytes.get(offsets)?.into(), len })
    }

    fn next_chunk(&self) -> (u64, usize) {
        let (address, left) = (self.end(), self.len.saturating_sub(self.bytes.len() as u64));
        (address, left.min(CHUNK - address % CHUNK) as usize)
    }

    fn get(&self, address: u64, len: usize) -> Option<&[u8]> {
        self.bytes.get(usize::try_from(address.checked_sub(self.start)?).ok()?..)?.get(..len)
    }
}

/// Work that needs no guest, and so is done while that runs.
pub struct Background<T>(Option<JoinHandle<T>>);

impl<T: Send + 'static> Background<T> {
    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> Self {
        Self(Some(thread::spawn(work)))
    }

    /// With no deadline it waits for the result.
    pub fn poll(&mut self, deadline: Option<Instant>) -> Result<T, Stall> {
        let thread = self.0.take_if(|thread| deadline.is_none() || thread.is_finished());
        let result = thread.ok_or(Stall::OutOfTime)?.join();
        Ok(result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }
}
