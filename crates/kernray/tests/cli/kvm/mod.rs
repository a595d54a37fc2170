//! `kernray vm` with the KVM method.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod host;
mod reading;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod sampling;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod slow;
