//! Devices that are busy, which QEMU's never are. Plain memory stands in for their registers.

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
