//! What the probe asks of the kernel that it is part of.

use crate::Meter;

/// Tells the probe about its kernel. Every item has a default, so define only those that apply.
///
/// [`cpu`](Self::cpu), [`task`](Self::task), [`space`](Self::space) and [`now`](Self::now) are
/// called wherever a sample is taken. If that is an NMI, they must take no lock.
pub trait Kernel {
    /// The most callers that a sample holds: up to 64, and up to a quarter of the ring's words.
    const DEPTH: usize = 32;

    /// What timed regions are measured with.
    const METER: Meter = Meter::CYCLES;

    /// The current CPU, counted from 0. Those beyond the probe's `CPUS` are not recorded.
    fn cpu() -> usize {
        0
    }

    /// Any number for the current task; 0 if there is none. Small ones take least room.
    fn task() -> usize {
        0
    }

    /// Any number for the current address space; 0 if there is only one.
    fn space() -> usize {
        0
    }

    /// A clock that all CPUs share and that does not wrap.
    fn now() -> u64 {
        0
    }

    /// The rate of [`now`](Self::now). With 0, samples have no times.
    fn clock_hz() -> u64 {
        0
    }

    /// The rate of [`METER`](Self::METER), if it is fixed and known, to show regions in seconds.
    fn meter_hz() -> u64 {
        0
    }

    /// The kernel's GNU build id, by which kernray finds the right symbols and refuses wrong ones.
    fn build_id() -> &'static [u8] {
        &[]
    }

    /// Called from [`Probe::drain`](crate::Probe::drain) at the start and then about once a second.
    /// Announce here the images and tasks that exist, for a reader that joins late.
    fn announce() {}
}
