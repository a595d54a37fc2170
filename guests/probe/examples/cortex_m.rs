//! Firmware that samples on SysTick. To show both ways, one task has its frame pointers walked and
//! the other has its stack copied for kernray to unwind.

#![no_std]
#![no_main]

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use guests::workload::work;
use guests::{machine, print_panics};
use kernray_probe::cortex_m::SysTick;
use kernray_probe::{Kernel, Probe, exception_handler};

print_panics!();

struct Board;

impl Kernel for Board {
    fn task() -> usize {
        TASK.load(Relaxed)
    }

    fn build_id() -> &'static [u8] {
        guests::build_id()
    }

    fn announce() {
        PROBE.name_task(WALKED, 0, "walked");
        PROBE.name_task(COPIED, 0, "copied");
    }
}

const WALKED: usize = 1;
const COPIED: usize = 2;

static TASK: AtomicUsize = AtomicUsize::new(WALKED);
static PROBE: Probe<Board, 1, 1024> = Probe::new();

exception_handler!(SysTick, |code| {
    let top = guests::stacks().end;
    // SAFETY: the stacks are always there.
    PROBE.sample(unsafe { if Board::task() == WALKED { code.walk(top) } else { code.copy(top) } });
});

#[unsafe(no_mangle)]
extern "C" fn kernel_main() -> ! {
    // SAFETY: this is privileged code, and the handler is above.
    PROBE.start(unsafe { SysTick::new(12_503).start() });
    for task in [WALKED, COPIED] {
        TASK.store(task, Relaxed);
        for _ in 0..300 {
            work();
            PROBE.drain(&mut machine::try_write);
        }
    }
    PROBE.stop();
    while !PROBE.drain(&mut machine::try_write) {}
    machine::power_off()
}
