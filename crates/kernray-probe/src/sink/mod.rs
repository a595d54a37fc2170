//! Where the stream goes.

mod uart;
mod virtio;

#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
pub use uart::Debugcon;
pub use uart::{Pl011, Uart16550};
pub use virtio::{VirtioConsole, VirtioMemory};

#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
use crate::x86::port;

/// Anything that takes bytes without waiting. A closure like [`write`](Self::write) is one.
///
/// The line must carry 8 bits. The kernel may print ASCII text on it at any time.
pub trait Sink {
    /// Takes as many of the bytes as there is room for, perhaps none, and returns how many.
    fn write(&mut self, bytes: &[u8]) -> usize;

    /// Sends on what it has held back, without waiting. Returns whether all of it has gone.
    fn flush(&mut self) -> bool {
        true
    }
}

impl<F: FnMut(&[u8]) -> usize> Sink for F {
    fn write(&mut self, bytes: &[u8]) -> usize {
        self(bytes)
    }
}

/// A device's registers, in memory or at I/O ports.
#[derive(Clone, Copy, Debug)]
enum Registers {
    Memory(usize),
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    Ports(u16),
}

/// # Safety
/// Each of these needs the device to be there, with a register of this size at this offset.
impl Registers {
    unsafe fn read(self, offset: usize, bytes: usize) -> u32 {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Memory(base) if bytes == 1 => at::<u8>(base + offset).read_volatile().into(),
                Self::Memory(base) => u32::from_le(at::<u32>(base + offset).read_volatile()),
                #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
                Self::Ports(base) => port::read(base + offset as u16, bytes),
            }
        }
    }

    unsafe fn write(self, offset: usize, bytes: usize, value: u32) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Memory(base) if bytes == 1 => {
                    at::<u8>(base + offset).write_volatile(value as u8)
                }
                Self::Memory(base) => at::<u32>(base + offset).write_volatile(value.to_le()),
                #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
                Self::Ports(base) => port::write(base + offset as u16, bytes, value),
            }
        }
    }
}

fn at<T>(address: usize) -> *mut T {
    core::ptr::with_exposed_provenance_mut(address)
}
