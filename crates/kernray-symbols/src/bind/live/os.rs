//! What is asked of a guest's operating system: which task runs, and through which code.
//!
//! It gets registers and a way to read memory, and knows nothing of how those are reached. The
//! guest is not trusted, and may be in the middle of changing what is read.

use std::time::Instant;

use kernray_model::RuntimeAddress;
use kernray_model::arch::CpuState;
use kernray_model::unwind::{Caller, Memory, StackEnd};

use super::Change;
use crate::CodeMap;

pub trait GuestOs: Send {
    /// Goes on with the tables that are read only once, and returns whether more remain. It is
    /// called first at each sample, and between samples while more remain.
    fn read_tables(&mut self, _stop: &mut Stop) -> bool {
        false
    }

    fn task(&mut self, stop: &mut Stop) -> Option<GuestTask>;

    /// Appends the callers, innermost first, and tells of each image that they lie in. `None`
    /// leaves the stack to the given files.
    fn unwind(&mut self, _stop: &mut Stop, _callers: &mut Vec<Caller>) -> Option<StackEnd> {
        None
    }

    /// The kernel's code, once it has been read from memory.
    fn kernel(&self) -> Option<&CodeMap> {
        None
    }

    /// Forgets what was read of the boot that has ended.
    fn reboot(&mut self) {}
}

/// One CPU at one moment.
pub struct Stop<'a> {
    pub index: u32,
    pub cpu: &'a CpuState,
    /// On the method's clock.
    pub time: u64,
    /// As the recording calls the CPU's address space.
    pub space: u64,
    /// Both the kernel's and the program's, whatever the CPU's mode, if the method reaches them.
    pub memory: &'a mut dyn GuestMemory,
    /// The given files, where they have been found to lie.
    pub files: &'a CodeMap,
    /// When to stop reading tables, and let the guest run on.
    pub deadline: Option<Instant>,
    pub changes: &'a mut Vec<Change>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GuestTask {
    pub tid: u64,
    /// 0 if the task stands alone.
    pub pid: u64,
    pub name: String,
}

/// A guest's memory as one of its CPUs sees it.
pub trait GuestMemory: Memory {
    /// For a large read that will not be repeated. Returns how many bytes were read before the
    /// first page that could not be.
    fn read_block(&mut self, address: RuntimeAddress, buffer: &mut [u8]) -> usize {
        let read = |(address, piece): Piece| self.read(address, piece).ok().map(|()| piece.len());
        pages(address, buffer).map_while(read).sum()
    }

    /// Reaches what the CPU's mode hides from it.
    fn read_physical(&mut self, _address: u64, _buffer: &mut [u8]) -> Result<(), StackEnd> {
        Err(StackEnd::Unreadable)
    }
}

type Piece<'a> = (RuntimeAddress, &'a mut [u8]);

/// Cuts a buffer for the bytes at an address where pages end.
pub(super) fn pages(address: RuntimeAddress, buffer: &mut [u8]) -> impl Iterator<Item = Piece<'_>> {
    const PAGE: usize = crate::os::PAGE as usize;
    let (first, rest) = buffer.split_at_mut(buffer.len().min(PAGE - address.0 as usize % PAGE));
    let pieces = std::iter::once(first).chain(rest.chunks_mut(PAGE));
    pieces.scan(address.0, |next, piece| {
        let start = std::mem::replace(next, next.wrapping_add(piece.len() as u64));
        Some((RuntimeAddress(start), piece))
    })
}
