//! Internal to kernray: taking samples.

#![cfg(unix)]

#[cfg(target_os = "linux")]
pub mod linux;
pub mod listen;
mod tcp;
pub mod vm;
