//! The PC's interval timer, sent through the I/O APIC as an NMI.

use super::port;
use crate::Sampling;
use crate::wire::Method;

const PIT_HZ: u32 = 1_193_182;
const PIT_COUNT: u16 = 0x40;
const PIT_MODE: u16 = 0x43;
/// Channel 0, low byte and then high, as a rate generator.
const PERIODIC: u32 = 0x34;

/// The redirection entry of pin 2, where a PC has its timer.
const ENTRY: u32 = 0x10 + 2 * 2;
const AS_NMI: u32 = 4 << 8;
const MASKED: u32 = 1 << 16;
const ALL_CPUS: u32 = 0xff << 24;

/// Raises an NMI on all CPUs at a fixed rate, on a machine without counters.
///
/// It takes over the interval timer (the PIT), so the kernel must keep time by another. Nothing
/// needs acknowledging, and nothing tells these NMIs from others.
#[derive(Debug)]
pub struct TimerNmi {
    divisor: u32,
    io_apic: usize,
}

impl TimerNmi {
    /// About `hz` times a second, from 19 on. A prime keeps out of step with the kernel's timers.
    /// The I/O APIC is mapped at `io_apic`; its physical address is usually 0xfec00000.
    pub const fn new(hz: u32, io_apic: usize) -> Self {
        let divisor = match PIT_HZ.checked_div(hz) {
            Some(0 | 1) => 2,
            Some(divisor @ ..=0xffff) => divisor,
            _ => 0xffff,
        };
        Self { divisor, io_apic }
    }

    /// Starts it for all CPUs.
    ///
    /// # Safety
    /// This is ring 0, the I/O APIC is mapped and not being programmed by another CPU, and every
    /// running CPU is ready for NMIs.
    pub unsafe fn start(&self) -> Sampling {
        // SAFETY: the caller's promise.
        unsafe {
            port::write(PIT_MODE, 1, PERIODIC);
            port::write(PIT_COUNT, 1, self.divisor);
            port::write(PIT_COUNT, 1, self.divisor >> 8);
            self.write(ENTRY + 1, ALL_CPUS);
            self.write(ENTRY, AS_NMI);
        }
        // A tick lasts 838.095 ns.
        let weight = self.divisor * 838 + self.divisor * 95 / 1000;
        Sampling { method: Method::TimerNmi, weight, maskable: false, ..Sampling::timer(1) }
    }

    /// Stops it. One NMI may still be on its way.
    ///
    /// # Safety
    /// As for [`start`](Self::start).
    pub unsafe fn stop(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.write(ENTRY, AS_NMI | MASKED) }
    }

    unsafe fn write(&self, register: u32, value: u32) {
        let window = core::ptr::with_exposed_provenance_mut::<u32>(self.io_apic);
        // SAFETY: the I/O APIC is mapped there, with its data register 16 bytes in.
        unsafe {
            window.write_volatile(register);
            window.byte_add(0x10).write_volatile(value);
        }
    }
}
