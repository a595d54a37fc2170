//! Atomic words, also for microcontrollers that can only load and store them.

pub use core::sync::atomic::AtomicUsize as Word;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

/// Stores `new` if the word holds `old`, and says whether it did.
#[inline(always)]
pub fn compare_and_swap(word: &Word, old: usize, new: usize) -> bool {
    #[cfg(target_has_atomic = "ptr")]
    return word.compare_exchange(old, new, Acquire, Relaxed).is_ok();
    #[cfg(not(target_has_atomic = "ptr"))]
    return update(word, |now| if now == old { new } else { now }) == old;
}

/// Adds, wrapping, and returns what the word held before.
#[inline(always)]
pub fn add(word: &Word, amount: usize) -> usize {
    #[cfg(target_has_atomic = "ptr")]
    return word.fetch_add(amount, Relaxed);
    #[cfg(not(target_has_atomic = "ptr"))]
    return update(word, |now| now.wrapping_add(amount));
}

/// Atomic against the maskable interrupts of one CPU, which is all that such a chip can offer.
#[cfg(not(target_has_atomic = "ptr"))]
#[inline(always)]
fn update(word: &Word, change: impl FnOnce(usize) -> usize) -> usize {
    use core::arch::asm;
    let mask: usize;
    // SAFETY: this masks interrupts, and the block below puts the mask back as it was.
    unsafe {
        #[cfg(target_arch = "arm")]
        asm!("mrs {}, primask", "cpsid i", out(reg) mask);
        #[cfg(not(target_arch = "arm"))]
        asm!("csrrci {}, mstatus, 8", out(reg) mask);
    }
    let old = word.load(Acquire);
    word.store(change(old), Relaxed);
    // SAFETY: as above.
    unsafe {
        #[cfg(target_arch = "arm")]
        asm!("msr primask, {}", in(reg) mask);
        #[cfg(not(target_arch = "arm"))]
        asm!("csrs mstatus, {}", in(reg) mask & 8);
    }
    old
}
