//! The least that samples stacks and drains them, on a Cortex-M. With the feature `off` the probe
//! is compiled out, and the difference in size is what it costs.

#![no_std]
#![no_main]

use guests::machine;
use guests::workload::work;
use kernray_probe::cortex_m::SysTick;
use kernray_probe::{Kernel, Probe, exception_handler};

struct Board;
impl Kernel for Board {}

const CPUS: usize = if cfg!(feature = "off") { 0 } else { 1 };
static PROBE: Probe<Board, CPUS, 512> = Probe::new();

// SAFETY: the stacks are always there.
exception_handler!(SysTick, |code| PROBE.sample(unsafe { code.walk(guests::stacks().end) }));

#[unsafe(no_mangle)]
extern "C" fn kernel_main() -> ! {
    if CPUS > 0 {
        // SAFETY: this is privileged code, and the handler is above.
        PROBE.start(unsafe { SysTick::new(12_503).start() });
    }
    for _ in 0..300 {
        work();
        PROBE.drain(&mut machine::try_write);
    }
    PROBE.stop();
    while !PROBE.drain(&mut machine::try_write) {}
    machine::power_off()
}

/// This links only if nothing can panic.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn the_probe_must_not_panic() -> !;
    }
    the_probe_must_not_panic()
}
