//! A trigger for Cortex-M, SysTick, and the way to the code that an exception interrupted.

use core::ptr::with_exposed_provenance_mut;

use crate::sampling::MIN_CYCLES;
use crate::stack::read;
use crate::wire::Method;
use crate::{Event, Meter, Sample, Sampling, Unit};

const SYSTICK_CONTROL: usize = 0xe000_e010;
const SYSTICK_RELOAD: usize = 0xe000_e014;
const SYSTICK_COUNT: usize = 0xe000_e018;
/// Enabled, with its exception, on the core's clock.
const TICKING: u32 = 7;

const DEBUG_CONTROL: usize = 0xe000_edfc;
const TRACE_ENABLE: u32 = 1 << 24;
const DWT_CONTROL: usize = 0xe000_1000;
const DWT_CYCLES: usize = 0xe000_1004;
const DWT_LOCK: usize = 0xe000_1fb0;
const DWT_KEY: u32 = 0xc5ac_ce55;

/// The cycle counter of the DWT unit, as a [`Kernel::METER`](crate::Kernel::METER).
///
/// [`Probe::start`](crate::Probe::start) switches it on. The Cortex-M0, M0+ and M23 have none.
pub const CYCLES: Meter = Meter { enable: enable_cycles, ..Meter::new(cycles, 32, Unit::Cycles) };

fn register(address: usize) -> *mut u32 {
    with_exposed_provenance_mut(address)
}

fn enable_cycles() {
    // SAFETY: these are the architecture's debug registers, and only the counter is switched on.
    unsafe {
        let set = |at, bits| register(at).write_volatile(register(at).read_volatile() | bits);
        set(DEBUG_CONTROL, TRACE_ENABLE);
        register(DWT_LOCK).write_volatile(DWT_KEY);
        set(DWT_CONTROL, 1);
    }
}

#[inline(always)]
fn cycles() -> u64 {
    let count: u32;
    // SAFETY: this only reads the counter.
    unsafe {
        core::arch::asm!("isb", "ldr {}, [{}]", "isb", lateout(reg) count, in(reg) DWT_CYCLES, options(nostack));
    }
    count.into()
}

/// The core's own timer, for firmware that does not use it yet.
#[derive(Debug)]
pub struct SysTick {
    period: u32,
}

impl SysTick {
    /// Raises its exception every `period` cycles, clamped to between 2,000 and 2²⁴. Much
    /// faster, and the handler would livelock the CPU.
    pub const fn new(period: u32) -> Self {
        let period = match period {
            ..MIN_CYCLES => MIN_CYCLES,
            0x100_0000.. => 0x100_0000,
            _ => period,
        };
        Self { period }
    }

    /// Starts it. Its priority is left alone: it samples only handlers of a lower one.
    ///
    /// # Safety
    /// This is privileged code on a Cortex-M, with a handler for SysTick.
    pub unsafe fn start(&self) -> Sampling {
        // SAFETY: the caller's promise.
        unsafe {
            register(SYSTICK_RELOAD).write_volatile(self.period - 1);
            register(SYSTICK_COUNT).write_volatile(0);
            register(SYSTICK_CONTROL).write_volatile(TICKING);
        }
        Sampling { method: Method::Timer, ..Sampling::counter(Event::Cycles, self.period) }
    }

    /// Stops it.
    ///
    /// # Safety
    /// As for [`start`](Self::start).
    pub unsafe fn stop(&self) {
        // SAFETY: the caller's promise.
        unsafe { register(SYSTICK_CONTROL).write_volatile(0) }
    }
}

/// The code that an exception interrupted. [`exception_handler!`](crate::exception_handler) gives it.
#[derive(Debug)]
#[repr(C)]
pub struct Interrupted {
    /// Where the CPU pushed r0 to r3, r12, lr, pc and the status.
    frame: usize,
    r7: usize,
    exception_return: usize,
}

impl Interrupted {
    /// Its address alone.
    #[inline]
    pub fn sample(&self) -> Sample {
        Sample::at(self.pushed(6))
    }

    /// Its stack pointer, by which to tell whose stack it is.
    #[inline]
    pub fn stack_pointer(&self) -> usize {
        let has_floats = self.exception_return & 1 << 4 == 0;
        let is_padded = self.pushed(7) & 1 << 9 != 0;
        self.frame + if has_floats { 0x68 } else { 0x20 } + if is_padded { 4 } else { 0 }
    }

    /// With its callers by frame pointers, which LLVM's code has and GCC's Thumb code has not.
    ///
    /// # Safety
    /// All from the stack pointer up to `stack_top` must be readable.
    #[inline]
    pub unsafe fn walk(&self, stack_top: usize) -> Sample {
        // SAFETY: the caller's promise.
        unsafe { self.sample().walk(self.r7, self.stack_pointer()..stack_top) }
    }

    /// With a [copy](Sample::copy) of its stack up to `end`, for kernray to unwind.
    ///
    /// # Safety
    /// All from the stack pointer up to `end` must be readable.
    #[inline]
    pub unsafe fn copy(&self, end: usize) -> Sample {
        // SAFETY: the caller's promise.
        unsafe { self.sample().copy(self.r7, self.pushed(5), self.stack_pointer()..end) }
    }

    #[inline]
    fn pushed(&self, index: usize) -> usize {
        // SAFETY: only the handler makes an `Interrupted`, and lends it while the frame is there.
        unsafe { read(self.frame + 4 * index) }
    }
}

/// Defines an exception handler, for the vector table, that is told what it interrupted.
///
/// ```ignore
/// kernray_probe::exception_handler!(SysTick, |code| PROBE.sample(code.sample()));
/// ```
#[macro_export]
macro_rules! exception_handler {
    ($name:ident, $handler:expr) => {
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        #[allow(non_snake_case)]
        unsafe extern "C" fn $name() {
            extern "C" fn handle(code: &$crate::cortex_m::Interrupted) {
                let handler: fn(&$crate::cortex_m::Interrupted) = $handler;
                handler(code);
            }
            // Bit 2 of the link register tells which stack the frame is on.
            ::core::arch::naked_asm!(
                "mov r2, lr",
                "mrs r0, msp",
                "lsls r1, r2, #29",
                "bpl 2f",
                "mrs r0, psp",
                "2: mov r1, r7",
                "push {{r0, r1, r2, lr}}",
                "mov r0, sp",
                "bl {handle}",
                "pop {{r0, r1, r2, pc}}",
                handle = sym handle,
            )
        }
    };
}
