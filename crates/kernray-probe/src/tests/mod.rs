//! Nearly every test here runs on both probes, in Rust and in C, and holds them to the same bytes.

#![cfg(target_os = "linux")]

#[cfg(target_arch = "x86_64")]
mod counter_model;
#[cfg(target_arch = "x86_64")]
mod counters;
mod header;
mod interleavings;
mod names;
mod recording;
#[cfg(target_arch = "x86_64")]
mod reentry;
mod script;
mod sinks;
mod twins;

fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
