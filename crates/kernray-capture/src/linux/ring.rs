//! The ring buffer that the kernel writes one CPU's records into.

use std::fs::File;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::param::page_size;

/// The offsets of `data_head` and `data_tail` in `perf_event_mmap_page`. They are used modulo the
/// buffer's size, so a 32-bit machine needs only their low halves.
const DATA_HEAD: usize = 1024 + LOW_WORD;
const DATA_TAIL: usize = 1032 + LOW_WORD;
const LOW_WORD: usize = if cfg!(target_endian = "big") { 8 - size_of::<usize>() } else { 0 };

/// A control page, and then `size` bytes of records.
pub struct Ring {
    start: NonNull<u8>,
    size: usize,
}

// SAFETY: the mapping belongs to this value alone, and to no thread in particular.
unsafe impl Send for Ring {}

impl Ring {
    /// `size` is a power of two, and at least a page.
    pub fn map(event: &File, size: usize) -> Result<Self, Errno> {
        let (len, access) = (page_size() + size, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses the address, so no memory of ours is replaced.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, event, 0)? };
        Ok(Self { start: NonNull::new(start.cast()).ok_or(Errno::NOMEM)?, size })
    }

    fn position(&self, offset: usize) -> &AtomicUsize {
        // SAFETY: the offsets are aligned and inside the control page, which lives as long as we.
        unsafe { AtomicUsize::from_ptr(self.start.add(offset).cast().as_ptr()) }
    }

    /// Moves all records to the end of `out`. The kernel publishes only whole ones.
    pub fn drain(&mut self, out: &mut Vec<u8>) {
        let head = self.position(DATA_HEAD).load(Ordering::Acquire);
        let tail = self.position(DATA_TAIL).load(Ordering::Relaxed);
        let (offset, len) = (tail % self.size, head.wrapping_sub(tail).min(self.size));
        let before_end = len.min(self.size - offset);
        for (offset, len) in [(offset, before_end), (0, len - before_end)] {
            // SAFETY: the range lies in the mapping, and the kernel leaves it alone until the
            // tail has passed it.
            out.extend_from_slice(unsafe {
                std::slice::from_raw_parts(self.start.add(page_size() + offset).as_ptr(), len)
            });
        }
        self.position(DATA_TAIL).store(head, Ordering::Release);
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the range that was mapped, and nothing borrows from it any longer.
        unsafe { mm::munmap(self.start.as_ptr().cast(), page_size() + self.size) }.ok();
    }
}
