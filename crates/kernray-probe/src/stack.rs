//! Walks frame pointers, reading nothing outside the stack that it is given.

use core::ops::Range;

use crate::wire::StackEnd;

pub(crate) const WORD: usize = size_of::<usize>();

/// How far below the frame pointer the saved one lies. The return address follows it.
const RECORD_BELOW: usize =
    if cfg!(any(target_arch = "riscv32", target_arch = "riscv64", target_arch = "loongarch64")) {
        2 * WORD
    } else {
        0
    };

/// The return addresses on a stack, innermost first, as for a panic's backtrace.
#[derive(Clone, Debug)]
pub struct Callers {
    record: usize,
    /// A record begins above this, which rises with each step, so every walk ends.
    floor: usize,
    highest: usize,
}

impl Callers {
    /// Starts from a frame pointer, which may hold any value.
    ///
    /// # Safety
    /// All of `stack` must be readable for as long as this is used.
    #[inline(always)]
    pub unsafe fn new(frame_pointer: usize, stack: Range<usize>) -> Self {
        Self {
            record: frame_pointer.wrapping_sub(RECORD_BELOW),
            floor: stack.start.saturating_sub(1),
            highest: stack.end.saturating_sub(2 * WORD),
        }
    }

    /// The next return address, as the stack has it.
    #[inline(always)]
    pub(crate) fn step(&mut self) -> Option<usize> {
        let record = self.record;
        if record <= self.floor || record > self.highest || !record.is_multiple_of(WORD) {
            return None;
        }
        // SAFETY: both words are aligned and inside the stack that `new` was promised.
        let (frame_pointer, address) = unsafe { (read(record), read(record + WORD)) };
        // GCC's leaves save only the frame pointer, and where the return address belongs.
        let is_risc_v = cfg!(any(target_arch = "riscv32", target_arch = "riscv64"));
        if is_risc_v && address > record && address.wrapping_sub(2 * WORD) <= self.highest {
            return None;
        }
        self.floor = record;
        self.record = frame_pointer.wrapping_sub(RECORD_BELOW);
        Some(address)
    }

    /// Why the walk goes no further than it has come.
    #[inline(always)]
    pub(crate) fn end(&self, is_out_of_room: bool) -> StackEnd {
        match self.record {
            record if record.wrapping_add(RECORD_BELOW) == 0 => StackEnd::Complete,
            record if record > self.highest => StackEnd::Unreadable,
            _ if is_out_of_room => StackEnd::TooDeep,
            _ => StackEnd::BadFrame,
        }
    }
}

impl Iterator for Callers {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        self.step().filter(|&address| address != 0).map(plain)
    }
}

/// # Safety
/// The address is aligned and readable.
#[inline(always)]
pub(crate) unsafe fn read(address: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { core::ptr::with_exposed_provenance::<usize>(address).read_volatile() }
}

/// A return address with its Thumb bit or its pointer-authentication bits stripped.
#[inline(always)]
pub(crate) fn plain(address: usize) -> usize {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: XPACLRI changes only x30, and is no operation without pointer authentication.
    let address = unsafe {
        let mut address = address;
        core::arch::asm!("hint #7", inout("x30") address, options(pure, nomem, nostack));
        address
    };
    address & !usize::from(cfg!(target_arch = "arm"))
}
