//! Triggers for x86, in 32-bit and 64-bit mode. Both raise an NMI, so they see all of the kernel.

mod apic;
mod counter;
pub(crate) mod machine;
pub(crate) mod port;
pub(crate) mod timer;

pub use counter::Counter;
pub use timer::TimerNmi;
