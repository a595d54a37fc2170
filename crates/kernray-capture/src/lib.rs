//! Internal to kernray: taking samples.

#[cfg(target_os = "linux")]
pub mod linux;
#[cfg(unix)]
pub mod listen;
#[cfg(unix)]
pub mod vm;
