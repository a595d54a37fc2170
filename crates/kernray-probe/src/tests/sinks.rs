//! Devices that are busy, which QEMU's never are. Plain memory stands in for their registers.

use super::twins::{C, alone, call};
use crate::Sink;
use crate::sink::{Pl011, Uart16550, VirtioConsole, VirtioMemory};

/// Memory that both a test and a driver reach through raw pointers alone.
#[derive(Clone, Copy)]
struct Memory(usize);

impl Memory {
    fn new<T>(content: T) -> Self {
        Self(Box::into_raw(Box::new(content)).expose_provenance())
    }

    fn get(self, offset: usize) -> u32 {
        // SAFETY: the tests stay inside the memory, at multiples of 4.
        u32::from_le(unsafe { ((self.0 + offset) as *const u32).read_volatile() })
    }

    fn set(self, offset: usize, value: u32) {
        // SAFETY: as above.
        unsafe { ((self.0 + offset) as *mut u32).write_volatile(value.to_le()) }
    }
}

#[test]
fn a_serial_port_takes_only_what_it_has_room_for() {
    let registers = Memory::new([0u32; 8]);
    // SAFETY: these registers are there for ever.
    let (mut plain, mut with_fifo, mut pl011) = unsafe {
        let uart = || Uart16550::mmio(registers.0, 4);
        (uart(), uart().with_fifo(), Pl011::new(registers.0))
    };
    let mut taken = || [plain.write(&[7; 20]), with_fifo.write(&[7; 20]), pl011.write(&[7; 20])];

    registers.set(0x18, 0x20);
    assert_eq!((taken(), registers.get(0)), ([0, 0, 0], 0));
    registers.set(0x14, 0x20);
    registers.set(0x18, 0);
    assert_eq!((taken(), registers.get(0)), ([1, 16, 1], 7));
}

#[test]
fn both_drivers_of_a_memory_mapped_16550_agree() {
    /// `struct kernray_uart`
    #[repr(C)]
    struct RawUart(usize, bool, bool);

    let (_alone, c) = (alone(), C::new());
    let bytes: [u8; 20] = std::array::from_fn(|index| index as u8 + 1);
    for (width, fifo, burst) in [(1, false, 1), (1, true, 16), (4, false, 1), (4, true, 16)] {
        let in_rust = |address| {
            // SAFETY: the registers are there for ever.
            let uart = unsafe { Uart16550::mmio(address, width) };
            if fifo { uart.with_fifo() } else { uart }.write(&bytes)
        };
        let in_c = |address| {
            let uart = RawUart(address, width == 4, fifo);
            call!(c, kernray_uart16550_mmio(&raw const uart, bytes.as_ptr(), bytes.len()) -> usize)
        };
        for write in [&in_rust as &dyn Fn(usize) -> usize, &in_c] {
            let registers = Memory::new([0u32; 8]);
            registers.set(0, u32::MAX);
            assert_eq!((write(registers.0), registers.get(0)), (0, u32::MAX));
            // The line status is register 5.
            if width == 1 {
                registers.set(4, 0x20 << 8)
            } else {
                registers.set(20, 0x20)
            }
            let untouched = if width == 1 { !0xff } else { 0 };
            assert_eq!((write(registers.0), registers.get(0)), (burst, untouched | burst as u32));
        }
    }
}

#[test]
fn a_virtio_console_leaves_its_buffer_alone_until_the_device_is_done() {
    let (registers, memory) = (Memory::new([0u32; 64]), Memory::new(VirtioMemory::new()));
    for (offset, value) in [(0, 0x7472_6976), (4, 2), (8, 3), (0x34, 1024)] {
        registers.set(offset, value);
    }
    // SAFETY: the registers and the memory are there for ever.
    let mut console = unsafe { VirtioConsole::mmio(registers.0, memory.0 as *mut _, 0) }.unwrap();
    let [available, used, buffer] =
        [registers.get(0x90), registers.get(0xa0), memory.get(0)].map(|address| address as usize);

    assert_eq!([console.write(&[1; 4000]), console.write(&[1; 100])], [4000, 96]);
    assert_eq!((console.write(&[2; 4]), console.flush()), (0, false));
    assert_eq!(
        (memory.get(available) >> 16, memory.get(8), memory.get(buffer)),
        (1, 4096, 0x0101_0101)
    );

    memory.set(used, 1 << 16);
    assert_eq!((console.flush(), console.write(&[2; 4]), console.flush()), (true, 4, false));
    assert_eq!(
        (memory.get(available) >> 16, memory.get(8), memory.get(buffer)),
        (2, 4, 0x0202_0202)
    );
}
