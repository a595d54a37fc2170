//! I/O ports of 1, 2 or 4 bytes.

use core::arch::asm;

/// # Safety
/// The caller may use ports, and knows what reading this one does.
#[inline]
pub unsafe fn read(port: u16, bytes: usize) -> u32 {
    let mut value = 0;
    // SAFETY: the caller's promise.
    unsafe {
        match bytes {
            1 => asm!("in al, dx", inout("eax") value, in("dx") port, options(nostack)),
            2 => asm!("in ax, dx", inout("eax") value, in("dx") port, options(nostack)),
            _ => asm!("in eax, dx", inout("eax") value, in("dx") port, options(nostack)),
        }
    }
    value
}

/// # Safety
/// The caller may use ports, and knows what writing this one does.
#[inline]
pub unsafe fn write(port: u16, bytes: usize, value: u32) {
    // SAFETY: the caller's promise.
    unsafe {
        match bytes {
            1 => asm!("out dx, al", in("eax") value, in("dx") port, options(nostack)),
            2 => asm!("out dx, ax", in("eax") value, in("dx") port, options(nostack)),
            _ => asm!("out dx, eax", in("eax") value, in("dx") port, options(nostack)),
        }
    }
}
