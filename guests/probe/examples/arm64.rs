//! Samples on a cycle counter's overflow, and counts the instructions in regions with another.
//! The stream leaves by virtio-console, or else by the serial port.

#![no_std]
#![no_main]

use guests::machine::{self, Frame};
use guests::print_panics;
use guests::workload::{instructions, work};
use kernray_probe::arm64::Counter;
use kernray_probe::sink::{Pl011, VirtioConsole, VirtioMemory};
use kernray_probe::{Event, Kernel, Meter, Probe, Sample, Sink, Unit};

print_panics!();

struct Virt;

impl Kernel for Virt {
    const METER: Meter = Meter::new(|| INSTRUCTIONS.read(), 32, Unit::Instructions);

    fn now() -> u64 {
        Meter::CYCLES.read()
    }

    fn clock_hz() -> u64 {
        machine::timer_hz()
    }

    fn build_id() -> &'static [u8] {
        guests::build_id()
    }
}

const PMU_INTERRUPT: u32 = 23;

static PROBE: Probe<Virt> = Probe::new();
static CYCLES: Counter = Counter::sampling(Event::Cycles, 499_979);
static INSTRUCTIONS: Counter = Counter::counting(Event::Instructions);
static mut VIRTIO: VirtioMemory = VirtioMemory::new();

#[unsafe(no_mangle)]
extern "C" fn interrupt(frame: &Frame) {
    if CYCLES.acknowledge() {
        // SAFETY: the stacks are always mapped.
        PROBE.sample(unsafe { Sample::at(frame.elr).walk(frame.x29, guests::stacks()) });
    }
}

/// The outer region has 500 instructions of its own, and 200 more in the inner one.
#[inline(never)]
fn regions() {
    let _outer = PROBE.span("outer");
    instructions::<500>();
    let _inner = PROBE.span("inner");
    instructions::<200>();
}

#[unsafe(no_mangle)]
extern "C" fn kernel_main() -> ! {
    // SAFETY: nothing else uses these devices or this memory, whose address is also physical.
    let (mut virtio, mut uart) = unsafe {
        let console = |at| VirtioConsole::mmio(at, &raw mut VIRTIO, &raw const VIRTIO as u64);
        (machine::virtio_devices().find_map(console), Pl011::new(machine::UART))
    };
    let sink: &mut dyn Sink = match &mut virtio {
        Some(virtio) => virtio,
        None => &mut uart,
    };

    machine::enable_interrupt(PMU_INTERRUPT);
    // SAFETY: this is EL1.
    let started = unsafe { INSTRUCTIONS.start().and_then(|_| CYCLES.start()) };
    PROBE.start(started.unwrap_or_else(|why| panic!("{why}")));
    for _ in 0..400 {
        work();
        regions();
        PROBE.drain(sink);
    }
    CYCLES.stop();
    PROBE.stop();
    while !PROBE.drain(sink) {}
    machine::power_off()
}
