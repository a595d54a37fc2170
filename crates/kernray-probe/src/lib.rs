//! A profiler to link into a kernel or firmware.

#![no_std]

#[doc(hidden)]
pub mod wire;
