//! Counts calls, in one table for all CPUs.

use core::sync::atomic::Ordering::Relaxed;

use crate::atomic::{Word, add, compare_and_swap};
use crate::stack::plain;
use crate::{Kernel, Probe, wire};

/// How many slots are tried before a call is dropped.
const MAX_PROBES: usize = 16;

pub(crate) struct CallTable<const N: usize> {
    slots: [Slot; N],
    pub dropped: Word,
}

/// Lock-free open addressing: each key is set once, by compare-and-swap.
struct Slot {
    function: Word,
    /// Complemented, so that 0 can mean "free" though a caller may be unknown.
    caller: Word,
    count: Word,
}

impl<const N: usize> CallTable<N> {
    pub const fn new() -> Self {
        let slots = [const { Slot { function: Word::new(0), caller: Word::new(0), count: Word::new(0) } };
            N];
        Self { slots, dropped: Word::new(0) }
    }

    #[inline(always)]
    fn count(&self, function: usize, caller: usize) {
        let try_key = |word: &Word, key| match word.load(Relaxed) {
            0 => compare_and_swap(word, 0, key) || word.load(Relaxed) == key,
            other => other == key,
        };
        let hash = (function as u32 ^ (caller as u32).rotate_left(16)).wrapping_mul(0x9e37_79b1);
        let start = (u64::from(hash) << N.trailing_zeros() >> 32) as usize;
        let mut slots =
            (start..start + MAX_PROBES).filter_map(|index| self.slots.get(index & (N - 1)));
        let slot =
            slots.find(|slot| try_key(&slot.function, function) && try_key(&slot.caller, !caller));
        add(slot.map_or(&self.dropped, |slot| &slot.count), 1);
    }

    pub fn record(&self, index: usize) -> Option<wire::Calls> {
        let Slot { function, caller, count } = self.slots.get(index)?;
        let [count, function, caller] = [count, function, caller].map(|word| word.load(Relaxed));
        (count != 0 && function != 0 && caller != 0).then(|| wire::Calls {
            function: plain(function) as u64,
            caller: plain(!caller) as u64,
            count: count as u64,
            ..wire::Calls::default()
        })
    }
}

impl<K: Kernel, const CPUS: usize, const WORDS: usize, const CALLS: usize>
    Probe<K, CPUS, WORDS, CALLS>
{
    /// Counts one call of the function that holds the address `function`, which will return to
    /// `caller` (0 if unknown). It may be called anywhere, and calls nothing.
    #[inline]
    pub fn count_call(&self, function: usize, caller: usize) {
        const { assert!(CALLS > 0 || CPUS == 0, "give the probe room for CALLS") }
        if CPUS > 0 && self.state.load(Relaxed) != 0 && function != 0 && caller != usize::MAX {
            self.calls.count(function, caller);
        }
    }
}

/// Defines the functions that instrumented C and C++ call, so that they count into a probe.
///
/// They serve `-finstrument-functions` everywhere, and on x86-64 also `-pg`, with or without
/// `-mfentry`.
///
/// ```
/// # use kernray_probe::{Kernel, Probe};
/// # struct MyKernel;
/// # impl Kernel for MyKernel {}
/// static PROBE: Probe<MyKernel, 1, 4096, 1024> = Probe::new();
/// kernray_probe::call_hooks!(PROBE);
/// ```
#[macro_export]
macro_rules! call_hooks {
    ($probe:expr) => {
        const _: () = {
            #[unsafe(no_mangle)]
            extern "C" fn __cyg_profile_func_enter(function: usize, caller: usize) {
                $probe.count_call(function, caller);
            }

            #[unsafe(no_mangle)]
            extern "C" fn __cyg_profile_func_exit(_: usize, _: usize) {}

            #[cfg(target_arch = "x86_64")]
            $crate::call_hooks!(@keeping_arguments mcount, "rbp + 8");
            #[cfg(target_arch = "x86_64")]
            $crate::call_hooks!(@keeping_arguments __fentry__, "rbx + 80");
        };
    };
    // These are called while the function's own arguments are still in registers.
    (@keeping_arguments $name:ident, $caller:literal) => {
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            ::core::arch::naked_asm!(
                ".irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, rbx",
                r"push \register",
                ".endr",
                "mov rbx, rsp",
                "and rsp, -16",
                "mov rdi, [rbx + 72]",
                concat!("mov rsi, [", $caller, "]"),
                "call {count}",
                "mov rsp, rbx",
                ".irp register, rbx, r10, r9, r8, rdi, rsi, rdx, rcx, rax",
                r"pop \register",
                ".endr",
                "ret",
                count = sym __cyg_profile_func_enter,
            )
        }
    };
}
