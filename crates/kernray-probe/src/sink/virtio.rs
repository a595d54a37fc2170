//! The sending half of a virtio console, with one buffer and no interrupts.

use core::sync::atomic::{Ordering, fence};

use super::{Registers, Sink, at};

const PAGE: usize = 4096;

// The memory has the legacy layout of a queue, which suits every transport, and then the buffer.
const MAX_ENTRIES: u32 = 128;
const DESCRIPTOR_BYTES: usize = 16;
const USED: usize = PAGE;
const BUFFER: usize = 2 * PAGE;

const TRANSMIT_QUEUE: u32 = 1;
const NO_INTERRUPTS: u16 = 1;

// Bits of the device status.
const ACKNOWLEDGE_AND_DRIVER: u32 = 1 | 2;
const FEATURES_OK: u32 = 8;
const DRIVER_OK: u32 = 4;

/// The memory that a [`VirtioConsole`] shares with its device: three pages, physically contiguous.
#[repr(C, align(4096))]
pub struct VirtioMemory([u8; 3 * PAGE]);

impl VirtioMemory {
    /// For a `static mut`.
    #[allow(clippy::new_without_default, reason = "it is too large for a stack")]
    pub const fn new() -> Self {
        Self([0; 3 * PAGE])
    }
}

/// A virtio console, which this drives from reset on. It is the fastest way out of a VM.
#[derive(Debug)]
pub struct VirtioConsole {
    registers: Registers,
    /// The offset and size of the register that wakes the device.
    doorbell: (usize, usize),
    memory: usize,
    available: usize,
    submitted: u16,
    filled: usize,
}

impl VirtioConsole {
    /// Finds the first on the PCI buses that has legacy ports, as QEMU's does on the root bus.
    ///
    /// # Safety
    /// As for [`mmio`](Self::mmio). The caller may use ports, and nothing else is reading the PCI
    /// configuration meanwhile.
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    pub unsafe fn pci(memory: *mut VirtioMemory, physical: u64) -> Option<Self> {
        const VIRTIO_CONSOLE: u32 = 0x1003_1af4;
        const PORTS_AND_BUS_MASTER: u32 = 1 | 4;
        let pci = Registers::Ports(0xcf8);
        // SAFETY: the caller's promise; the offsets are those of PCI and of legacy virtio.
        unsafe {
            let select = |function: u32, offset| pci.write(0, 4, 1 << 31 | function << 8 | offset);
            let read = |function, offset| {
                select(function, offset);
                pci.read(4, 4)
            };
            let function = (0..1 << 16).find(|&function| read(function, 0) == VIRTIO_CONSOLE)?;
            let ports = Some(read(function, 0x10)).filter(|bar| bar & 1 == 1 && bar & !3 != 0)?;
            let command = read(function, 4);
            pci.write(4, 2, command | PORTS_AND_BUS_MASTER);

            let device = Registers::Ports(ports as u16 & !3);
            let (features, page, size, queue, doorbell, status) = (4, 8, 12, 14, 16, 18);
            device.write(status, 1, 0);
            device.write(status, 1, ACKNOWLEDGE_AND_DRIVER);
            device.write(features, 4, 0);
            device.write(queue, 2, TRANSMIT_QUEUE);
            let console = Self::new(device, (doorbell, 2), device.read(size, 2), memory, physical)?;
            device.write(page, 4, u32::try_from(physical / PAGE as u64).ok()?);
            device.write(status, 1, ACKNOWLEDGE_AND_DRIVER | DRIVER_OK);
            Some(console)
        }
    }

    /// The virtio-mmio device at this address, or `None` if that is not a console.
    ///
    /// # Safety
    /// A virtio-mmio device is mapped there, and no other driver uses it. `memory` is for this
    /// alone and for ever, and the device finds it at the address `physical`.
    pub unsafe fn mmio(address: usize, memory: *mut VirtioMemory, physical: u64) -> Option<Self> {
        const CONSOLE: u32 = 3;
        let device = Registers::Memory(address);
        // SAFETY: the caller's promise; the offsets are those of virtio-mmio.
        unsafe {
            let (read, write) = (|at| device.read(at, 4), |at, value| device.write(at, 4, value));
            let (magic, version, kind, features, features_word) = (0, 4, 8, 0x20, 0x24);
            let (queue, max_entries, size, doorbell, status) = (0x30, 0x34, 0x38, 0x50, 0x70);
            if read(magic) != u32::from_le_bytes(*b"virt") || read(kind) != CONSOLE {
                return None;
            }
            let is_legacy = read(version) == 1;
            let agreed = if is_legacy {
                ACKNOWLEDGE_AND_DRIVER
            } else {
                ACKNOWLEDGE_AND_DRIVER | FEATURES_OK
            };
            write(status, 0);
            write(status, ACKNOWLEDGE_AND_DRIVER);
            if !is_legacy {
                // Feature 32: the device follows version 1.
                write(features_word, 1);
                write(features, 1);
                write(status, agreed);
            }
            write(queue, TRANSMIT_QUEUE);
            let entries = read(max_entries).min(MAX_ENTRIES);
            let console = Self::new(device, (doorbell, 4), entries, memory, physical)?;
            write(size, entries);
            if is_legacy {
                let (page_size, alignment, page) = (0x28, 0x3c, 0x40);
                write(page_size, PAGE as u32);
                write(alignment, PAGE as u32);
                write(page, u32::try_from(physical / PAGE as u64).ok()?);
            } else {
                let (ready, descriptors, driver_area, device_area) = (0x44, 0x80, 0x90, 0xa0);
                let parts =
                    [(descriptors, 0), (driver_area, console.available), (device_area, USED)];
                for (register, offset) in parts {
                    let address = physical + offset as u64;
                    write(register, address as u32);
                    write(register + 4, (address >> 32) as u32);
                }
                write(ready, 1);
            }
            write(status, agreed | DRIVER_OK);
            Some(console)
        }
    }

    /// Lays out a queue in which every entry names descriptor 0, and that names the buffer.
    unsafe fn new(
        registers: Registers,
        doorbell: (usize, usize),
        entries: u32,
        memory: *mut VirtioMemory,
        physical: u64,
    ) -> Option<Self> {
        if !(1..=MAX_ENTRIES).contains(&entries) {
            return None;
        }
        let available = entries as usize * DESCRIPTOR_BYTES;
        // SAFETY: the memory is ours, and the device does not know of it yet.
        unsafe {
            memory.write_bytes(0, 1);
            let memory = memory.expose_provenance();
            at::<u64>(memory).write_volatile((physical + BUFFER as u64).to_le());
            at::<u16>(memory + available).write_volatile(NO_INTERRUPTS.to_le());
            barrier();
            Some(Self { registers, doorbell, memory, available, submitted: 0, filled: 0 })
        }
    }

    fn is_buffer_free(&self) -> bool {
        // SAFETY: this is the used ring's index, in our memory.
        let used = unsafe { at::<u16>(self.memory + USED + 2).read_volatile() };
        barrier();
        u16::from_le(used) == self.submitted
    }
}

impl Sink for VirtioConsole {
    fn write(&mut self, bytes: &[u8]) -> usize {
        if self.filled == PAGE {
            self.flush();
        }
        if self.filled == 0 && !self.is_buffer_free() {
            return 0;
        }
        let count = bytes.len().min(PAGE - self.filled);
        // SAFETY: they fit in the buffer, which the device has handed back.
        unsafe { at::<u8>(self.memory + BUFFER + self.filled).copy_from(bytes.as_ptr(), count) };
        self.filled += count;
        count
    }

    fn flush(&mut self) -> bool {
        if self.filled > 0 {
            self.submitted = self.submitted.wrapping_add(1);
            // SAFETY: the descriptor's length and the available ring's index, in our memory, and
            // then the device's doorbell.
            unsafe {
                at::<u32>(self.memory + 8).write_volatile((self.filled as u32).to_le());
                barrier();
                at::<u16>(self.memory + self.available + 2).write_volatile(self.submitted.to_le());
                barrier();
                self.registers.write(self.doorbell.0, self.doorbell.1, TRANSMIT_QUEUE);
            }
            self.filled = 0;
        }
        self.is_buffer_free()
    }
}

/// Orders memory against the device's registers too, which an atomic fence does only on x86.
fn barrier() {
    fence(Ordering::SeqCst);
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a barrier changes nothing.
    unsafe {
        core::arch::asm!("dsb sy")
    }
    #[cfg(any(target_arch = "riscv32", target_arch = "riscv64"))]
    // SAFETY: a barrier changes nothing.
    unsafe {
        core::arch::asm!("fence iorw, iorw")
    }
}
