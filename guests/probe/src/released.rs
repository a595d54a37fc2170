//! The released triggers that compile only for their own processors. Add to this file; never change
//! what it holds. `crates/kernray-probe/tests/released.rs` has the rest of the interface.

#[cfg(any(target_arch = "aarch64", target_arch = "riscv64"))]
const _: () = {
    #[cfg(target_arch = "aarch64")]
    use kernray_probe::arm64::Counter;
    #[cfg(target_arch = "riscv64")]
    use kernray_probe::riscv::Counter;
    use kernray_probe::{Event, Sampling, Unavailable};

    let _: [Counter; 2] =
        [Counter::sampling(Event::Cycles, 1u32), Counter::counting(Event::Cycles)];
    let _: unsafe fn(&Counter) -> Result<Sampling, Unavailable> = Counter::start;
    let _: fn(&Counter) -> bool = Counter::acknowledge;
    let _: fn(&Counter) -> u64 = Counter::read;
    let _: fn(&Counter) = Counter::stop;
};

#[cfg(target_arch = "arm")]
const _: () = {
    use kernray_probe::cortex_m::{CYCLES, Interrupted, SysTick};
    use kernray_probe::{Meter, Sample, Sampling};

    let _: Meter = CYCLES;
    let _: SysTick = SysTick::new(1u32);
    let _: unsafe fn(&SysTick) -> Sampling = SysTick::start;
    let _: unsafe fn(&SysTick) = SysTick::stop;
    let _: fn(&Interrupted) -> Sample = Interrupted::sample;
    let _: fn(&Interrupted) -> usize = Interrupted::stack_pointer;
    let _: [unsafe fn(&Interrupted, usize) -> Sample; 2] = [Interrupted::walk, Interrupted::copy];
};
