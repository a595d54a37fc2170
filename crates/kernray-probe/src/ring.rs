//! A lock-free ring buffer of records, for many producers and one consumer.
//!
//! A writer reserves words by moving `head`, fills them, and last of all sets the first, which is
//! zero until then. So one that interrupts another just takes the next words. The reader zeroes
//! what it has read. A record never wraps: one with tag 0 pads out the end of the array.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::atomic::{Word, compare_and_swap};

/// `N` is a power of two. `head` and `tail` count words, and wrap only as a `usize` does.
pub struct Ring<const N: usize> {
    pub(super) head: Word,
    pub(super) tail: Word,
    pub(super) words: [Word; N],
}

/// Room for one record, which blocks the reader until it is committed.
pub struct Reservation<'a> {
    head: &'a Word,
    end: usize,
    first: &'a Word,
    pub body: &'a [Word],
}

/// A record's first word: its tag, the words of its body, and the words that it takes up.
#[inline(always)]
const fn first_word(tag: usize, used: usize, length: usize) -> usize {
    tag << 16 | used << 8 | length
}

impl<const N: usize> Ring<N> {
    /// Reserves a body of up to 254 words, if the ring then holds no more than `limit`.
    #[inline(always)]
    pub fn reserve(&self, body: usize, limit: usize) -> Option<Reservation<'_>> {
        let length = body + 1;
        loop {
            let head = self.head.load(Relaxed);
            let at = head % N;
            let end = head.wrapping_add(length);
            // Signed, since `tail` may have passed a stale `head`.
            if end.wrapping_sub(self.tail.load(Acquire)) as isize > limit as isize {
                return None;
            }
            if let Some([first, body @ ..]) = self.words.get(at..at + length) {
                if compare_and_swap(&self.head, head, end) {
                    return Some(Reservation { head: &self.head, end, first, body });
                }
            } else if compare_and_swap(&self.head, head, head.wrapping_add(N - at)) {
                // Padding is shorter than the record, so there was room for it.
                self.words[at].store(first_word(0, 0, N - at), Release);
            }
        }
    }

    /// The oldest record's tag and body, which stay as they are until [`Self::pop`].
    pub fn front(&self) -> Option<(usize, &[Word])> {
        loop {
            let at = self.tail.load(Relaxed) % N;
            match self.words[at].load(Acquire) {
                0 => return None,
                first if first >> 16 == 0 => self.pop(),
                first => {
                    let body = self.words.get(at + 1..at + 1 + (first >> 8 & 0xff))?;
                    return Some((first >> 16, body));
                }
            }
        }
    }

    /// Frees the record that [`Self::front`] gave.
    pub fn pop(&self) {
        let tail = self.tail.load(Relaxed);
        let length = self.words[tail % N].load(Relaxed) & 0xff;
        for word in self.words.iter().skip(tail % N).take(length) {
            word.store(0, Relaxed);
        }
        self.tail.store(tail.wrapping_add(length), Release);
    }
}

impl Reservation<'_> {
    /// Hands over a record whose body is the first `used` words; the rest must be untouched.
    #[inline(always)]
    pub fn commit(self, tag: usize, used: usize) {
        // The rest can be given back unless another record already follows.
        let spare = self.body.len() - used;
        let shrinks =
            spare > 0 && compare_and_swap(self.head, self.end, self.end.wrapping_sub(spare));
        let body = if shrinks { used } else { self.body.len() };
        self.first.store(first_word(tag, used, body + 1), Release);
    }
}
