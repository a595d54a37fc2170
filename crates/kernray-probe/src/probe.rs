//! The probe itself. Each of its jobs has a file of its own, which adds the methods for it.

use core::marker::PhantomData;
use core::sync::atomic::Ordering::Relaxed;

use crate::atomic::{Word, add};
use crate::calls::CallTable;
use crate::drain::Reader;
use crate::ring::{Reservation, Ring};
use crate::wire::Counted;
use crate::{Kernel, Sampling};

/// Holds what has been recorded until it is drained. Make it a `static`.
///
/// Each of the `CPUS` has a ring of `WORDS` machine words, a power of two from 64 on. A sample
/// takes 5 and one for each caller; a timed region takes 10. `CALLS` is the room for
/// [call counts](Self::count_call): 0, or a power of two.
///
/// With `CPUS` at 0 the probe is compiled out, and leaves neither code nor data.
pub struct Probe<K, const CPUS: usize = 1, const WORDS: usize = 4096, const CALLS: usize = 0> {
    /// 0 while stopped. Otherwise `RUNNING`, plus the right shift that scales the clock.
    pub(crate) state: Word,
    pub(crate) reader: Reader<CPUS>,
    pub(crate) cpus: [Cpu<WORDS>; CPUS],
    pub(crate) calls: CallTable<CALLS>,
    kernel: PhantomData<fn() -> K>,
}

pub(crate) const RUNNING: usize = 64;

/// A time has this many bits on the wire, and ticks no faster than this, so wraps take minutes.
pub(crate) const CLOCK_BITS: u8 = 28;
const MAX_CLOCK_HZ: u64 = 1 << 20;

/// The low bits of a record's tag say what it is.
pub(crate) mod tag {
    pub const KIND: usize = 3;
    pub const SAMPLE: usize = 1;
    pub const SPAN: usize = 2;
    pub const FRAME: usize = 3;
}

/// Aligned to a cache line, against false sharing.
#[cfg_attr(not(target_arch = "arm"), repr(align(64)))]
#[repr(C)]
pub(crate) struct Cpu<const WORDS: usize> {
    /// Samples and spans for which there was no room.
    pub dropped: [Word; 2],
    /// Counts the spans that are open, and those that were ever opened.
    pub nesting: Word,
    pub ring: Ring<WORDS>,
}

impl<const WORDS: usize> Cpu<WORDS> {
    pub const fn new() -> Self {
        let words = [const { Word::new(0) }; WORDS];
        let ring = Ring { head: Word::new(0), tail: Word::new(0), words };
        Self { dropped: [const { Word::new(0) }; 2], nesting: Word::new(0), ring }
    }

    /// Leaves an eighth of the ring, so that announcements get through a flood of samples.
    #[inline(always)]
    pub fn reserve(&self, what: Counted, body: usize) -> Option<Reservation<'_>> {
        let reservation = self.ring.reserve(body, WORDS - WORDS / 8);
        if let (None, Some(dropped)) = (&reservation, self.dropped.get(what as usize)) {
            add(dropped, 1);
        }
        reservation
    }
}

impl<K: Kernel, const CPUS: usize, const WORDS: usize, const CALLS: usize>
    Probe<K, CPUS, WORDS, CALLS>
{
    /// A stopped probe. It is all zeros, so a `static` takes no room in the kernel's file.
    #[allow(clippy::new_without_default, reason = "it is too large for a stack")]
    pub const fn new() -> Self {
        const {
            assert!(WORDS >= 64 && WORDS.is_power_of_two(), "WORDS must be 64, 128, 256, ...");
            assert!(CALLS == 0 || CALLS.is_power_of_two(), "CALLS must be 0 or a power of two");
            assert!(K::DEPTH <= 64, "Kernel::DEPTH must be at most 64");
        }
        Self {
            state: Word::new(0),
            reader: Reader::new(),
            cpus: [const { Cpu::new() }; CPUS],
            calls: CallTable::new(),
            kernel: PhantomData,
        }
    }

    /// Starts recording on all CPUs. `sampling` says what a sample will stand for.
    ///
    /// It waits for a [`drain`](Self::drain) in progress, so do not call it from an interrupt.
    pub fn start(&self, sampling: Sampling) {
        if CPUS == 0 {
            return;
        }
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        if CPUS > 1 {
            crate::x86::timer::enable_smp();
        }
        (K::METER.enable)();
        let (mut hz, mut shift) = (K::clock_hz(), 0);
        while hz > MAX_CLOCK_HZ {
            (hz, shift) = (hz >> 1, shift + 1);
        }
        while self.reader.try_lock(|drain| drain.begin(sampling, hz as u32)).is_none() {
            core::hint::spin_loop();
        }
        self.state.store(RUNNING + shift, Relaxed);
    }

    /// Stops recording. Drain until nothing is left, to get the last records and the totals.
    pub fn stop(&self) {
        if CPUS > 0 {
            self.state.store(0, Relaxed);
            self.reader.is_closing.store(true, Relaxed);
        }
    }

    /// The time, or `None` while the probe is stopped.
    #[inline(always)]
    pub(crate) fn time(&self) -> Option<usize> {
        if CPUS == 0 { None } else { time::<K>(&self.state) }
    }
}

#[inline(always)]
pub(crate) fn time<K: Kernel>(state: &Word) -> Option<usize> {
    let state = state.load(Relaxed);
    (state != 0).then(|| K::now().wrapping_shr(state as u32) as usize)
}

/// A time as it is sent.
pub(crate) fn wire_time(time: usize) -> u64 {
    (time & ((1 << CLOCK_BITS) - 1)) as u64
}

/// The body of a record that [`Ring::front`] gave.
pub(crate) fn committed_body(body: &[Word]) -> &[usize] {
    // SAFETY: the two types are laid out alike. Only `Ring::pop` writes to a committed record, and
    // the one reader is done with the body before it calls that.
    unsafe { core::slice::from_raw_parts(body.as_ptr().cast(), body.len()) }
}

pub(crate) fn as_bytes(words: &[usize]) -> &[u8] {
    // SAFETY: integers have no padding, and bytes need no alignment.
    unsafe { core::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) }
}

/// Stores the values at the start of a reservation.
#[inline(always)]
pub(crate) fn fill<const N: usize>(body: &[Word], values: [usize; N]) {
    for (word, value) in body.iter().zip(values) {
        word.store(value, Relaxed);
    }
}
