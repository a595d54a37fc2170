//! Serial ports. The kernel has set them up already, and may go on printing to them.

use super::{Registers, Sink};

/// The PC's serial port, and its many relatives.
#[derive(Debug)]
pub struct Uart16550 {
    registers: Registers,
    width: usize,
    burst: usize,
}

impl Uart16550 {
    const LINE_STATUS: usize = 5;
    const HAS_ROOM: u32 = 1 << 5;

    /// At an I/O port, such as 0x3f8.
    ///
    /// # Safety
    /// There is one at this port, and the caller may use ports.
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    pub const unsafe fn port(port: u16) -> Self {
        Self { registers: Registers::Ports(port), width: 1, burst: 1 }
    }

    /// In memory, with registers of `width` bytes each: 1 or 4.
    ///
    /// # Safety
    /// There is such a one, mapped at this address.
    pub const unsafe fn mmio(address: usize, width: usize) -> Self {
        Self { registers: Registers::Memory(address), width, burst: 1 }
    }

    /// Its FIFO is switched on, so it can take 16 bytes at a time instead of one.
    pub const fn with_fifo(self) -> Self {
        Self { burst: 16, ..self }
    }
}

impl Sink for Uart16550 {
    fn write(&mut self, bytes: &[u8]) -> usize {
        // SAFETY: the constructor was promised the device.
        unsafe {
            if self.registers.read(Self::LINE_STATUS * self.width, self.width) & Self::HAS_ROOM == 0
            {
                return 0;
            }
            for &byte in bytes.iter().take(self.burst) {
                self.registers.write(0, self.width, byte.into());
            }
        }
        bytes.len().min(self.burst)
    }
}

/// Arm's serial port.
#[derive(Debug)]
pub struct Pl011(Registers);

impl Pl011 {
    const FLAGS: usize = 0x18;
    const IS_FULL: u32 = 1 << 5;

    /// In memory.
    ///
    /// # Safety
    /// There is one mapped at this address.
    pub const unsafe fn new(address: usize) -> Self {
        Self(Registers::Memory(address))
    }
}

impl Sink for Pl011 {
    fn write(&mut self, bytes: &[u8]) -> usize {
        // SAFETY: the constructor was promised the device.
        unsafe {
            let Some(&byte) = bytes.first() else { return 0 };
            if self.0.read(Self::FLAGS, 4) & Self::IS_FULL != 0 {
                return 0;
            }
            self.0.write(0, 4, byte.into());
        }
        1
    }
}

/// The debug console of QEMU and Bochs, at port 0xe9.
#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
#[derive(Debug)]
pub struct Debugcon(Registers);

#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
impl Debugcon {
    /// It needs no setting up.
    ///
    /// # Safety
    /// No other device is at that port, and the caller may use ports.
    pub const unsafe fn new() -> Self {
        Self(Registers::Ports(0xe9))
    }
}

#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
impl Sink for Debugcon {
    fn write(&mut self, bytes: &[u8]) -> usize {
        for &byte in bytes {
            // SAFETY: the constructor was promised the port.
            unsafe { self.0.write(0, 1, byte.into()) };
        }
        bytes.len()
    }
}
