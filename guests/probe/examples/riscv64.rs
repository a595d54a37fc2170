//! Samples on a cycle counter's overflow, into the serial port. Then it profiles itself with no
//! host, and panics to show a backtrace: for names in those, run `kernray symtab --embed` on it.

#![no_std]
#![no_main]

use guests::machine::{self, Frame};
use guests::println;
use guests::workload::{instructions, work};
use kernray_probe::riscv::Counter;
use kernray_probe::sink::Uart16550;
use kernray_probe::{Callers, Event, Kernel, Probe, Profile, Sample, Sampling, Symtab};

struct Virt;

impl Kernel for Virt {
    fn now() -> u64 {
        machine::time()
    }

    fn clock_hz() -> u64 {
        machine::TIME_HZ
    }

    fn build_id() -> &'static [u8] {
        guests::build_id()
    }
}

const ROUNDS: usize = 400;

static PROBE: Probe<Virt> = Probe::new();
static CYCLES: Counter = Counter::sampling(Event::Cycles, 50_021);
static INSTRUCTIONS: Counter = Counter::counting(Event::Instructions);

#[unsafe(no_mangle)]
extern "C" fn interrupt(frame: &Frame) {
    if CYCLES.acknowledge() {
        // SAFETY: the stacks are always mapped.
        PROBE.sample(unsafe { Sample::at(frame.sepc).walk(frame.s0, guests::stacks()) });
    }
}

fn symtab() -> Symtab<'static> {
    Symtab::new(guests::symtab_bytes()).unwrap_or_default()
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    println!("guest: {info}");
    // SAFETY: the stacks are always mapped.
    for address in unsafe { Callers::new(machine::frame_pointer(), guests::stacks()) } {
        match symtab().caller_at(address) {
            Some(function) => println!("  {address:#x} {function}"),
            None => println!("  {address:#x}"),
        }
    }
    machine::power_off()
}

#[inline(never)]
fn profile_without_a_host(sampling: Sampling) -> ! {
    let mut profile: Profile = Profile::new(symtab());
    PROBE.start(sampling);
    for _ in 0..ROUNDS {
        work();
        PROBE.tally(&mut profile);
    }
    CYCLES.stop();
    println!("{profile}");
    panic!("this is the end")
}

#[unsafe(no_mangle)]
extern "C" fn kernel_main() -> ! {
    // SAFETY: this is supervisor mode under OpenSBI.
    let start =
        |counter: &Counter| unsafe { counter.start() }.unwrap_or_else(|why| panic!("{why}"));
    start(&INSTRUCTIONS);
    let before = INSTRUCTIONS.read();
    instructions::<1000>();
    println!("guest: counted {} around 1000 instructions", INSTRUCTIONS.read() - before);

    // SAFETY: this is the board's serial port.
    let mut uart = unsafe { Uart16550::mmio(machine::UART, 1) }.with_fifo();
    let sampling = start(&CYCLES);
    PROBE.start(sampling);
    for _ in 0..ROUNDS {
        let span = PROBE.span("work");
        work();
        drop(span);
        PROBE.drain(&mut uart);
    }
    PROBE.stop();
    while !PROBE.drain(&mut uart) {}
    profile_without_a_host(sampling)
}
