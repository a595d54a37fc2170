//! Internal to kernray: taking samples.

#![cfg(unix)]

#[cfg(target_os = "linux")]
pub mod linux;
pub mod listen;
pub mod process;
pub mod signals;
mod tcp;
pub mod vm;
