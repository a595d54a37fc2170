//! Starts and stops the SBI's counters, and prints what happens. `sbi.c` is the same in C.

#![no_std]
#![no_main]

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use guests::machine::{self, Frame};
use guests::workload::{instructions, spin};
use guests::{print_panics, println};
use kernray_probe::riscv::Counter;
use kernray_probe::{Event, Unavailable};

print_panics!();

static CYCLES: Counter = Counter::sampling(Event::Cycles, 50_021);
static OVERFLOWS: AtomicU32 = AtomicU32::new(0);

#[unsafe(no_mangle)]
extern "C" fn interrupt(_: &Frame) {
    OVERFLOWS.fetch_add(CYCLES.acknowledge().into(), Relaxed);
}

fn start(counter: &Counter) -> Result<(), Unavailable> {
    // SAFETY: this is supervisor mode under the SBI.
    unsafe { counter.start() }.map(drop)
}

fn say(is_true: bool, what: &str) {
    if is_true {
        println!("guest: {what}");
    }
}

fn overflows() -> u32 {
    OVERFLOWS.store(0, Relaxed);
    spin(500_000);
    OVERFLOWS.load(Relaxed)
}

#[unsafe(no_mangle)]
extern "C" fn kernel_main() -> ! {
    let too_short = start(&Counter::sampling(Event::Cycles, 1999));
    say(too_short == Err(Unavailable::PeriodTooShort), "refused");

    let meter = Counter::counting(Event::Instructions);
    let counts = || {
        let before = meter.read();
        instructions::<1000>();
        (1000..1100).contains(&(meter.read() - before))
    };
    say(start(&meter).is_ok() && counts(), "counts");
    meter.stop();
    say(counts(), "still counts");

    for _restart in 0..2 {
        say(start(&CYCLES).is_ok() && overflows() >= 10, "samples");
        CYCLES.stop();
        say(overflows() > 0, "still samples");
    }
    machine::power_off()
}
