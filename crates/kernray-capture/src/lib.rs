//! Internal to kernray: taking samples.

#[cfg(unix)]
pub mod vm;
