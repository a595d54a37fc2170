//! Asks SysTick for the shortest period, with the costliest samples. `systick.c` is the same in C.

#![no_std]
#![no_main]

use guests::workload::work;
use guests::{machine, print_panics};
use kernray_probe::cortex_m::SysTick;
use kernray_probe::{Kernel, Probe, exception_handler};

print_panics!();

struct Board;
impl Kernel for Board {}

static PROBE: Probe<Board> = Probe::new();

// SAFETY: RAM goes on past the stacks.
exception_handler!(SysTick, |code| PROBE.sample(unsafe { code.copy(usize::MAX) }));

#[unsafe(no_mangle)]
extern "C" fn kernel_main() -> ! {
    // SAFETY: this is privileged code, and the handler is above.
    PROBE.start(unsafe { SysTick::new(2).start() });
    work();
    PROBE.stop();
    while !PROBE.drain(&mut machine::try_write) {}
    machine::power_off()
}
