//! Starts counters on a PMU with the bits set that a reset may leave set, and prints its registers.

#![no_std]
#![no_main]

use core::arch::asm;

use guests::machine::{self, Frame};
use guests::{print_panics, println};
use kernray_probe::Event;
use kernray_probe::arm64::Counter;

print_panics!();

#[unsafe(no_mangle)]
extern "C" fn interrupt(_: &Frame) {}

/// Starts it while counter 2 and the cycle counter are enabled, interrupting and overflowed.
fn start(name: &str, counter: &Counter, pmcr: u64) {
    let (enabled, interrupting, overflowed): (u64, u64, u64);
    // SAFETY: this is EL1 with interrupts masked, and nothing else uses the PMU.
    unsafe {
        asm!(
            "msr pmcr_el0, {pmcr}",
            "msr pmcntenset_el0, {others}",
            "msr pmintenset_el1, {others}",
            "msr pmovsset_el0, {others}",
            pmcr = in(reg) pmcr,
            others = in(reg) 0x8000_0004u64,
        );
        if let Err(why) = counter.start() {
            return println!("{name}: {why}");
        }
        asm!(
            "mrs {}, pmcntenset_el0", "mrs {}, pmintenset_el1", "mrs {}, pmovsset_el0",
            out(reg) enabled, out(reg) interrupting, out(reg) overflowed,
        );
    }
    counter.stop();
    println!(
        "{name}: enabled {enabled:#x}, interrupting {interrupting:#x}, overflowed {overflowed:#x}"
    );
}

#[unsafe(no_mangle)]
extern "C" fn kernel_main() -> ! {
    let sampling = Counter::sampling(Event::Cycles, 100_000_007);
    let counting = Counter::counting(Event::Cycles);
    start("off, sampling", &sampling, 0);
    start("off, counting", &counting, 0);
    start("on, sampling", &sampling, 1);
    start("on, counting", &counting, 1);
    start("1999 cycles", &Counter::sampling(Event::Cycles, 1999), 0);
    machine::power_off()
}
