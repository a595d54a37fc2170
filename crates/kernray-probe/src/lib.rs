//! A profiler to link into a kernel or firmware.
//!
//! An interrupt records a [`Sample`] in the [`Probe`]. Later, outside the interrupt, the kernel
//! drains the probe into a [`Sink`], and `kernray listen` receives it at the other end.
//!
//! ```
//! use kernray_probe::{Kernel, Probe, Sample, Sampling};
//!
//! struct MyKernel;
//! impl Kernel for MyKernel {}
//! static PROBE: Probe<MyKernel> = Probe::new();
//!
//! PROBE.start(Sampling::timer(997));
//!
//! // In the timer's interrupt:
//! PROBE.sample(Sample::at(0x10_2030));
//!
//! // In the idle loop:
//! # let mut line = Vec::new();
//! # let mut serial_port = |bytes: &[u8]| { line.extend_from_slice(bytes); bytes.len() };
//! PROBE.drain(&mut serial_port);
//! # assert!(!line.is_empty());
//! ```
//!
//! The modules named after processors have interrupts that are ready to use. `docs/probe.md` is
//! the guide, and `include/kernray.h` is the same probe for C and C++.

#![cfg_attr(not(any(test, feature = "std")), no_std)]
#![warn(missing_docs)]

mod announce;
mod atomic;
mod calls;
mod drain;
mod kernel;
mod meter;
mod probe;
mod profile;
mod ring;
mod sample;
mod sampling;
mod span;
mod stack;
mod symtab;
#[cfg(test)]
mod tests;

#[cfg(target_arch = "aarch64")]
pub mod arm64;
#[cfg(all(target_arch = "arm", target_os = "none"))]
pub mod cortex_m;
#[cfg(feature = "std")]
pub mod host;
#[cfg(any(target_arch = "riscv32", target_arch = "riscv64"))]
pub mod riscv;
pub mod sink;
#[doc(hidden)]
#[allow(missing_docs)]
pub mod wire;
#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
pub mod x86;

pub use announce::Image;
pub use kernel::Kernel;
pub use meter::{Meter, Unit};
pub use probe::Probe;
pub use profile::Profile;
pub use sample::Sample;
pub use sampling::{Event, Sampling, Unavailable};
pub use sink::Sink;
pub use span::Span;
pub use stack::Callers;
pub use symtab::{Function, Symtab};
