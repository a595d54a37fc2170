//! Starts the timer's NMI as fast as it goes, in the way that a word of memory chooses, and samples
//! until each CPU that was started has had its share. `timer.c` is the same in C.

#![no_std]
#![no_main]

use core::arch::asm;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use guests::machine::{self, Frame, IO_APIC, LOCAL_APIC};
use guests::print_panics;
use kernray_probe::sink::Uart16550;
use kernray_probe::x86::TimerNmi;
use kernray_probe::{Kernel, Probe, Sample};

print_panics!();

// With 1, two CPUs run and neither joins.
const ONE_CPU: u32 = 0;
const JOINED: u32 = 2;
const JOINED_IN_X2APIC_MODE: u32 = 3;

fn way() -> u32 {
    // SAFETY: this is RAM, to which QEMU's loader has written.
    unsafe { (0x200_0000 as *const u32).read_volatile() }
}

struct Pc;

impl Kernel for Pc {
    fn cpu() -> usize {
        machine::cpu()
    }
}

static FOR_ONE: Probe<Pc> = Probe::new();
static FOR_TWO: Probe<Pc, 2> = Probe::new();
static NMIS: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];
static SECOND_CPU_IS_UP: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
extern "C" fn nmi(frame: &Frame) {
    TimerNmi::relay();
    if NMIS[machine::cpu()].fetch_add(1, Relaxed) < 100 {
        FOR_ONE.sample(Sample::at(frame.rip));
        FOR_TWO.sample(Sample::at(frame.rip));
    }
}

fn join() {
    // SAFETY: this is ring 0, with the APIC mapped and the NMI's gate in place.
    unsafe {
        if way() == JOINED_IN_X2APIC_MODE {
            asm!("rdmsr", "or eax, 1 << 10", "wrmsr", in("ecx") 0x1b, out("eax") _, out("edx") _);
        }
        assert!(way() < JOINED || TimerNmi::join(LOCAL_APIC));
    }
}

fn wait_for_nmis(cpu: usize) {
    while NMIS[cpu].load(Relaxed) <= 100 {
        core::hint::spin_loop();
    }
}

#[unsafe(no_mangle)]
extern "C" fn second_cpu_main() -> ! {
    SECOND_CPU_IS_UP.store(true, Relaxed);
    // It joins late.
    while NMIS[0].load(Relaxed) == 0 {
        core::hint::spin_loop();
    }
    join();
    loop {
        core::hint::spin_loop();
    }
}

fn run<const CPUS: usize>(probe: &Probe<Pc, CPUS>) -> ! {
    if CPUS > 1 {
        machine::start_second_cpu();
        while !SECOND_CPU_IS_UP.load(Relaxed) {
            core::hint::spin_loop();
        }
    }
    join();
    let timer = TimerNmi::new(u32::MAX, IO_APIC);
    // SAFETY: as in `join`.
    unsafe {
        probe.start(timer.start());
        (0..CPUS).for_each(wait_for_nmis);
        // After a pause, the same CPUs get it.
        timer.stop();
        NMIS.iter().for_each(|count| count.store(0, Relaxed));
        timer.start();
        (0..CPUS).for_each(wait_for_nmis);
        timer.stop();
    }
    probe.stop();
    // SAFETY: this is the serial port.
    while !probe.drain(&mut unsafe { Uart16550::port(0x3f8) }) {}
    machine::power_off()
}

#[unsafe(no_mangle)]
extern "C" fn kernel_main() -> ! {
    if way() == ONE_CPU { run(&FOR_ONE) } else { run(&FOR_TWO) }
}
