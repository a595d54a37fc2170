//! Prints what the probe costs, for `cargo xtask bench`. Under `-icount shift=0` the time-stamp
//! counter counts instructions. Each figure includes the hooks of a typical kernel, and a call.

#![no_std]
#![no_main]

use core::hint::black_box;
use core::ops::Range;

use guests::machine::{self, Frame};
use guests::{print_panics, println};
use kernray_probe::{Kernel, Meter, Probe, Sample, Sampling};

print_panics!();

struct Typical;

static mut TASK: usize = 200;

impl Kernel for Typical {
    fn cpu() -> usize {
        machine::cpu()
    }

    fn task() -> usize {
        // SAFETY: nothing writes to it.
        unsafe { (&raw const TASK).read_volatile() }
    }

    fn now() -> u64 {
        // SAFETY: this only reads the counter.
        unsafe { core::arch::x86_64::_rdtsc() }
    }

    fn clock_hz() -> u64 {
        1_000_000_000
    }
}

/// The same after some minutes, when a time takes all of its bits.
struct Later;

impl Kernel for Later {
    fn task() -> usize {
        Typical::task()
    }

    fn now() -> u64 {
        Typical::now() + 200 * Typical::clock_hz()
    }

    fn clock_hz() -> u64 {
        Typical::clock_hz()
    }
}

static PROBE: Probe<Typical, 4> = Probe::new();
static LATER: Probe<Later, 4> = Probe::new();

/// A stack whose addresses are spread over a kernel of 4 MiB in the upper half.
struct Stack {
    address: usize,
    records: [[usize; 2]; 16],
}

impl Stack {
    #[inline(always)]
    fn sample(&self) -> Sample {
        let Range { start, end } = self.records.as_ptr_range();
        let sample = Sample::at(self.address).interrupts_off(self.address & 1 == 0);
        // SAFETY: the range is that of an array.
        unsafe { sample.walk(start as usize, start as usize..end as usize) }
    }

    fn fill(&mut self, frames: usize, seed: &mut usize) {
        let mut address = || {
            *seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            0xffff_ffff_8100_0000 + (*seed >> 42)
        };
        self.address = address();
        let mut next = 0;
        for record in self.records[..frames - 1].iter_mut().rev() {
            *record = [next, address()];
            next = record.as_ptr() as usize;
        }
    }
}

#[inline(never)]
fn sample(stack: &Stack) {
    PROBE.sample(stack.sample());
}

#[inline(never)]
fn region(_: &Stack) {
    drop(PROBE.span("region"));
}

#[inline(never)]
fn instructions_in(work: fn(&Stack), stack: &Stack) -> u64 {
    let start = Meter::CYCLES.read();
    black_box(work)(stack);
    Meter::CYCLES.read() - start
}

/// How many bytes the probe had to send.
fn drained(probe: &Probe<impl Kernel, 4>) -> u64 {
    let mut total = 0;
    probe.drain(&mut |bytes: &[u8]| {
        total += bytes.len() as u64;
        bytes.len()
    });
    total
}

#[unsafe(no_mangle)]
extern "C" fn kernel_main() -> ! {
    const ROUNDS: u64 = 1000;
    let (mut stack, mut seed) = (Stack { address: 0, records: [[0; 2]; 16] }, 1);
    let idle = instructions_in(|_| {}, &stack);
    let (mut samples, mut regions, mut bytes) = (0, 0, 0);
    PROBE.start(Sampling::timer(997));
    LATER.start(Sampling::timer(997));
    drained(&PROBE);
    drained(&LATER);
    for _ in 0..ROUNDS {
        stack.fill(16, &mut seed);
        samples += instructions_in(sample, &stack) - idle;
        assert!(drained(&PROBE) > 16 * 2, "the sample lacks its callers");
        regions += instructions_in(region, &stack) - idle;
        assert!(drained(&PROBE) > 0, "the region was not recorded");
        stack.fill(8, &mut seed);
        LATER.sample(stack.sample());
        bytes += drained(&LATER);
    }
    for (name, total) in [("sample", samples), ("region", regions), ("bytes", bytes)] {
        println!("{name} {}", (total + ROUNDS / 2) / ROUNDS);
    }
    machine::power_off()
}

#[unsafe(no_mangle)]
extern "C" fn second_cpu_main() {}

#[unsafe(no_mangle)]
extern "C" fn nmi(_: &Frame) {}
