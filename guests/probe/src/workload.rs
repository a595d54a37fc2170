//! Work whose profile is known. All of it is one loop under different callers. Under [`work`]:
//!
//!     60%  heavy > spin
//!     30%  light > spin
//!     10%  descend (6 deep) > spin

use core::arch::asm;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

/// About 10,000 turns of the loop. It varies, so that no sampler can fall in step with the work.
#[inline(always)]
pub fn unit() -> usize {
    static SEED: AtomicU32 = AtomicU32::new(1);
    let seed = SEED.load(Relaxed).wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
    SEED.store(seed, Relaxed);
    6000 + (seed >> 19) as usize
}

/// Something that must come after a call, so that the call is not made a jump.
#[inline(always)]
pub fn keep_frame() {
    // SAFETY: there is no instruction in it.
    unsafe { asm!("", options(nostack)) }
}

#[inline(never)]
pub fn spin(turns: usize) {
    for _ in 0..core::hint::black_box(turns) {
        // SAFETY: it does nothing.
        unsafe { asm!("nop", options(nostack)) }
    }
}

#[inline(never)]
fn heavy() {
    spin(6 * unit());
    keep_frame();
}

#[inline(never)]
fn light() {
    spin(3 * unit());
    keep_frame();
}

#[inline(never)]
fn descend(depth: usize) {
    if depth > 1 {
        descend(depth - 1)
    } else {
        spin(unit())
    }
    keep_frame();
}

#[inline(never)]
pub fn work() {
    heavy();
    light();
    descend(6);
    keep_frame();
}

/// Exactly so many instructions, in line.
#[inline(always)]
pub fn instructions<const COUNT: usize>() {
    // SAFETY: they do nothing.
    unsafe { asm!(".rept {}", "nop", ".endr", const COUNT, options(nostack)) }
}
