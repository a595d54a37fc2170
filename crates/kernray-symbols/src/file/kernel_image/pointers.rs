//! Checks where functions are linked against the kernel's pointers to them.
//!
//! A kernel takes the address of a good part of its functions. Those addresses are in the image,
//! in place or in relocations. So each word that could point to a function votes for the shift
//! that would make it do so, and only the true shift gathers many votes.

use std::cmp::Reverse;

use super::layout::Layout;

/// Shifts are multiples of this: the least alignment of arm64's code, whose vectors need it.
const STEP: u64 = 2048;
/// How many functions are sampled.
const SAMPLE: usize = 512;
/// How many of them must be pointed to. Debian's kernels point to over a quarter.
const QUORUM: usize = 24;
/// Bounds the memory that a file of nothing but near misses can take.
const MOST_BALLOTS: usize = 8 << 20;

/// Shifts and the number of functions that each has a pointer to, best first.
pub struct Votes(Vec<(u64, usize)>);

impl Votes {
    pub fn count(functions: &[u64], memory: [&[u8]; 2], layout: Layout) -> Self {
        // A pointer to Thumb code is odd.
        let even = |address: u64| address & !1;
        let mut sample = vec![Vec::new(); STEP as usize];
        for &function in functions.iter().step_by(functions.len().div_ceil(SAMPLE).max(1)) {
            sample[(even(function) % STEP) as usize].push(even(function));
        }
        sample.iter_mut().for_each(Vec::dedup);
        let targets = |pointer: u64| &sample[(pointer % STEP) as usize];

        let mut pointers = Vec::new();
        for part in memory {
            layout.for_each_word(part, |word| {
                let pointer = even(word);
                if could_point(pointer)
                    && !targets(pointer).is_empty()
                    && pointers.len() < MOST_BALLOTS
                {
                    pointers.push(pointer);
                }
            });
        }
        // A function then votes at most once for each shift.
        pointers.sort_unstable();
        pointers.dedup();
        let ballots = pointers.iter().flat_map(|&pointer| {
            targets(pointer).iter().map(move |&target| pointer.wrapping_sub(target))
        });
        let mut ballots = Vec::from_iter(ballots.take(MOST_BALLOTS));
        ballots.sort_unstable();

        let shifts = ballots.chunk_by(PartialEq::eq).map(|same| (same[0], same.len()));
        let mut votes: Vec<_> = shifts.filter(|&(_, votes)| votes >= QUORUM / 2).collect();
        votes.sort_by_key(|&(_, votes)| Reverse(votes));
        Self(votes)
    }

    /// Whether the functions are best left where they are.
    pub fn confirm(&self) -> bool {
        matches!(self.0[..], [(0, QUORUM..), ..])
    }

    /// The shift that has twice the votes of any other.
    pub fn clear_winner(&self) -> Option<u64> {
        let &(shift, votes) = self.0.first()?;
        let runner_up = self.0.get(1).map_or(0, |&(_, votes)| votes);
        (votes >= QUORUM.max(2 * runner_up)).then_some(shift)
    }
}

/// Small numbers are counts and flags, and no kernel's addresses use the second highest byte.
fn could_point(word: u64) -> bool {
    word >= 1 << 15 && matches!(word.to_be_bytes()[1], 0 | 0xff)
}
