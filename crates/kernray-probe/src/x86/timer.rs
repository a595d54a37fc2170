//! The PC's interval timer (the PIT), routed through the I/O APIC as an NMI.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use super::apic::{AS_NMI, LocalApic, MASKED};
use super::machine::{Machine, Processor};
use super::port;
use crate::Sampling;
use crate::wire::Method;

const PIT_HZ: u32 = 1_193_182;
const PIT_COUNT: u16 = 0x40;
const PIT_MODE: u16 = 0x43;
/// Channel 0, low byte and then high, as a rate generator.
const PERIODIC: u32 = 0x34;
const LATCH_COUNT: u32 = 0;
/// Just under 20 kHz. Much faster, and the NMI handler would livelock the CPU.
const MIN_DIVISOR: u32 = 60;

/// The redirection entry of pin 2, where a PC has its timer.
const ENTRY: u32 = 0x10 + 2 * 2;
const BROADCAST: u32 = 0xff;

// A PC has one PIT, so its state is global.
/// The I/O APIC's address while the timer runs; else 0.
static IO_APIC: AtomicUsize = AtomicUsize::new(0);
/// The APIC id that the I/O APIC sends to.
static DESTINATION: AtomicU32 = AtomicU32::new(0);
/// A bitmap of APIC ids, and their [`LocalApic`].
static JOINED: [AtomicU32; 8] = [const { AtomicU32::new(0) }; 8];
static LOCAL_APIC: AtomicUsize = AtomicUsize::new(0);
static IS_SMP: AtomicBool = AtomicBool::new(false);
static IS_DEAD: AtomicBool = AtomicBool::new(false);

/// Raises an NMI at a fixed rate, on a machine without counters.
///
/// It takes over the interval timer (the PIT), so the kernel must keep time by another. Nothing
/// needs acknowledging, and nothing tells these NMIs from others.
#[derive(Debug)]
pub struct TimerNmi {
    divisor: u32,
    io_apic: usize,
}

impl TimerNmi {
    /// About `hz` times a second, clamped to between 19 and 20,000. A prime avoids lockstep with
    /// the kernel's timers. The I/O APIC is mapped at `io_apic`; its physical address is usually
    /// 0xfec00000.
    pub const fn new(hz: u32, io_apic: usize) -> Self {
        let divisor = match PIT_HZ.checked_div(hz) {
            Some(..MIN_DIVISOR) => MIN_DIVISOR,
            Some(divisor @ ..=0xffff) => divisor,
            _ => 0xffff,
        };
        Self { divisor, io_apic }
    }

    /// Starts it for this CPU, and for those that [`join`](Self::join). If the PIT does not count,
    /// the stream carries a warning.
    ///
    /// If the probe has more than one CPU and none has joined yet, the NMI is broadcast instead.
    /// That resets a PC with a CPU that the kernel has not started.
    ///
    /// # Safety
    /// This is ring 0, and every CPU that will get the NMI is ready for it. Until both this and the
    /// probe have started, the I/O APIC is mapped and no other CPU programs it.
    pub unsafe fn start(&self) -> Sampling {
        // SAFETY: the caller's promise.
        unsafe {
            port::write(PIT_MODE, 1, PERIODIC);
            port::write(PIT_COUNT, 1, self.divisor);
            port::write(PIT_COUNT, 1, self.divisor >> 8);
            IS_DEAD.store(!is_counting(), Relaxed);
            let this_cpu = Processor::new().cpuid(1)[1] >> 24;
            route(self.io_apic, if is_broadcast() { BROADCAST } else { this_cpu });
            write(self.io_apic, ENTRY, AS_NMI);
        }
        IO_APIC.store(self.io_apic, Relaxed);
        // A tick lasts 838.095 ns.
        let weight = self.divisor * 838 + self.divisor * 95 / 1000;
        Sampling { method: Method::TimerNmi, weight, maskable: false, ..Sampling::timer(1) }
    }

    /// Asks for the NMI on this CPU. The CPU that calls [`start`](Self::start) joins before that;
    /// the others may join at any time. Returns `false` if its APIC id is above 254.
    ///
    /// # Safety
    /// This is ring 0, and this CPU is ready for NMIs from now on. The local APIC is enabled and,
    /// unless it is in x2APIC mode, stays mapped at `apic` on every CPU.
    pub unsafe fn join(apic: usize) -> bool {
        // SAFETY: the caller's promise.
        let cpu = unsafe { Processor::new() };
        let apic = LocalApic::new(&cpu, apic);
        let id @ ..BROADCAST = apic.id(&cpu) else { return false };
        LOCAL_APIC.store(apic.0, Relaxed);
        JOINED[id as usize / 32].fetch_or(1 << (id % 32), Release);
        true
    }

    /// Call it in the NMI, on every CPU. The I/O APIC reaches only the CPU that started the timer;
    /// there, this passes the NMI on to the others that have joined.
    pub fn relay() {
        let first = DESTINATION.load(Relaxed);
        if IO_APIC.load(Relaxed) == 0 || first == BROADCAST || !has_any_joined() {
            return;
        }
        // SAFETY: `join` was promised the local APIC.
        let (cpu, apic) = (unsafe { Processor::new() }, LocalApic(LOCAL_APIC.load(Relaxed)));
        if apic.id(&cpu) == first {
            let has_joined = |id: u32| JOINED[id as usize / 32].load(Relaxed) >> (id % 32) & 1 == 1;
            let others = (0..BROADCAST).filter(|&id| id != first && has_joined(id));
            others.for_each(|id| apic.send_nmi(&cpu, id));
        }
    }

    /// Stops it for all CPUs. One NMI may still be on its way.
    ///
    /// # Safety
    /// As for [`start`](Self::start).
    pub unsafe fn stop(&self) {
        IO_APIC.store(0, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { write(self.io_apic, ENTRY, AS_NMI | MASKED) }
    }
}

/// Tells the timer, which usually starts first, that the probe has more than one CPU.
pub(crate) fn enable_smp() {
    let io_apic = IO_APIC.load(Relaxed);
    if !IS_SMP.swap(true, Relaxed) && io_apic != 0 && is_broadcast() {
        // SAFETY: `TimerNmi::start` was promised the I/O APIC until the probe has started.
        unsafe { route(io_apic, BROADCAST) }
    }
}

pub(crate) fn warning() -> Option<&'static str> {
    IS_DEAD.load(Relaxed).then_some(
        "the PIT is not counting, so the timer raises no NMI; \
         turn off 8254 clock gating in the firmware, or use a performance counter",
    )
}

fn has_any_joined() -> bool {
    JOINED.iter().any(|ids| ids.load(Acquire) != 0)
}

/// Nothing else reaches the other CPUs of a kernel that does not call `join`.
fn is_broadcast() -> bool {
    IS_SMP.load(Relaxed) && !has_any_joined()
}

/// A poll takes about a tick on hardware, but an emulator may fit a hundred into one.
unsafe fn is_counting() -> bool {
    // SAFETY: the caller owns the PIT.
    let count = || unsafe {
        port::write(PIT_MODE, 1, LATCH_COUNT);
        [port::read(PIT_COUNT, 1), port::read(PIT_COUNT, 1)]
    };
    let first = count();
    (0..10_000).any(|_| count() != first)
}

unsafe fn route(io_apic: usize, destination: u32) {
    DESTINATION.store(destination, Relaxed);
    // SAFETY: the caller has the I/O APIC.
    unsafe { write(io_apic, ENTRY + 1, destination << 24) }
}

unsafe fn write(io_apic: usize, register: u32, value: u32) {
    let window = core::ptr::with_exposed_provenance_mut::<u32>(io_apic);
    // SAFETY: the I/O APIC is mapped there, with its data register 16 bytes in.
    unsafe {
        window.write_volatile(register);
        window.byte_add(0x10).write_volatile(value);
    }
}
