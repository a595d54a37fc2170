//! Up to two CPUs, sampled by NMI. The stream leaves by virtio-console, or else by the debug console.
//!
//! The first CPU spends a fifth of its rounds in `critical`, with interrupts off.

#![no_std]
#![no_main]

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use guests::machine::{self, Frame, IO_APIC, LOCAL_APIC};
use guests::workload::{keep_frame, spin, unit, work};
use guests::{print_panics, println};
use kernray_probe::sink::{Debugcon, VirtioConsole, VirtioMemory};
use kernray_probe::x86::{Counter, TimerNmi};
use kernray_probe::{Event, Kernel, Probe, Sample, Sink};

print_panics!();

struct Pc;

impl Kernel for Pc {
    fn cpu() -> usize {
        machine::cpu()
    }

    fn task() -> usize {
        machine::cpu() + 1
    }

    fn now() -> u64 {
        machine::hpet()
    }

    fn clock_hz() -> u64 {
        machine::HPET_HZ
    }

    fn build_id() -> &'static [u8] {
        guests::build_id()
    }

    fn announce() {
        PROBE.name_task(1, 0, "worker");
        PROBE.name_task(2, 0, "helper");
    }
}

static PROBE: Probe<Pc, 2, 16384> = Probe::new();
static COUNTER: Counter = Counter::sampling(Event::Cycles, 1_000_003);
static TIMER: TimerNmi = TimerNmi::new(1999, IO_APIC);
static USES_TIMER: AtomicBool = AtomicBool::new(false);
static mut VIRTIO: VirtioMemory = VirtioMemory::new();

#[unsafe(no_mangle)]
extern "C" fn nmi(frame: &Frame) {
    TimerNmi::relay();
    if USES_TIMER.load(Relaxed) || COUNTER.acknowledge() {
        let sample = Sample::at(frame.rip).interrupts_off(frame.rflags & 0x200 == 0);
        // SAFETY: the stacks are always mapped.
        PROBE.sample(unsafe { sample.walk(frame.rbp, guests::stacks()) });
    }
}

#[inline(never)]
fn critical() {
    machine::with_interrupts_off(|| spin(unit() * 5 / 2));
}

#[inline(never)]
fn background() {
    spin(unit());
    keep_frame();
}

static SECOND_CPU_IS_UP: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
extern "C" fn second_cpu_main() -> ! {
    // SAFETY: this is ring 0, with the APIC mapped and the NMI's gate in place.
    unsafe {
        if COUNTER.start(LOCAL_APIC).is_err() {
            TimerNmi::join(LOCAL_APIC);
        }
    }
    SECOND_CPU_IS_UP.store(true, Relaxed);
    loop {
        background();
    }
}

#[unsafe(no_mangle)]
extern "C" fn kernel_main() -> ! {
    // SAFETY: nothing else uses these devices or this memory, whose address is also physical.
    let (mut virtio, mut debugcon) =
        unsafe { (VirtioConsole::pci(&raw mut VIRTIO, &raw const VIRTIO as u64), Debugcon::new()) };
    let sink: &mut dyn Sink = match &mut virtio {
        Some(virtio) => virtio,
        None => &mut debugcon,
    };
    machine::start_second_cpu();
    let too_late = machine::hpet() + machine::HPET_HZ / 10;
    while !SECOND_CPU_IS_UP.load(Relaxed) && machine::hpet() < too_late {
        core::hint::spin_loop();
    }

    // SAFETY: this is ring 0, with both APICs mapped and the NMI's gate in place on both CPUs.
    PROBE.start(unsafe {
        COUNTER.start(LOCAL_APIC).unwrap_or_else(|why| {
            println!("guest: {why}, so the timer will do");
            USES_TIMER.store(true, Relaxed);
            TimerNmi::join(LOCAL_APIC);
            TIMER.start()
        })
    });
    for _ in 0..300 {
        work();
        critical();
        PROBE.drain(sink);
    }
    PROBE.stop();
    while !PROBE.drain(sink) {}
    machine::power_off()
}
