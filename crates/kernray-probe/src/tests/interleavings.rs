//! The ring's own source, on loom's atomics, under every interleaving and reordering.

use std::sync::atomic::Ordering::Relaxed;

use loom::sync::Arc;
use loom::thread;

use self::ring::Ring;

mod atomic {
    use std::sync::atomic::Ordering::{Acquire, Relaxed};

    pub use loom::sync::atomic::AtomicUsize as Word;

    pub fn compare_and_swap(word: &Word, old: usize, new: usize) -> bool {
        word.compare_exchange(old, new, Acquire, Relaxed).is_ok()
    }
}

#[allow(clippy::duplicate_mod)]
#[path = "../ring.rs"]
mod ring;

const WORDS: usize = 8;

/// An empty ring through which so many words have gone.
fn ring(position: usize) -> Arc<Ring<WORDS>> {
    let [head, tail] = [position; 2].map(atomic::Word::new);
    Arc::new(Ring { head, tail, words: [0; WORDS].map(atomic::Word::new) })
}

/// Claims two words and uses one, which gets ten times the tag.
fn write(ring: &Ring<WORDS>, tag: usize) -> Option<usize> {
    let reservation = ring.reserve(2, WORDS)?;
    assert!(
        reservation.body.iter().all(|word| word.load(Relaxed) == 0),
        "the words are still in use"
    );
    reservation.body[0].store(tag * 10, Relaxed);
    reservation.commit(tag, 1);
    Some(tag)
}

fn read(ring: &Ring<WORDS>) -> Option<usize> {
    let (tag, body) = ring.front()?;
    assert!(body.iter().map(|word| word.load(Relaxed)).eq([tag * 10]), "the record is torn");
    ring.pop();
    Some(tag)
}

/// Two writers race with each other and with the reader, after these records were written.
fn check(position: usize, earlier: &'static [usize]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(move || {
        let ring = ring(position);
        let mut written: Vec<_> = earlier.iter().map(|&tag| write(&ring, tag).unwrap()).collect();
        let writers = [1, 2].map(|tag| {
            let ring = ring.clone();
            thread::spawn(move || write(&ring, tag))
        });
        let mut seen = Vec::from_iter(read(&ring));
        written.extend(writers.into_iter().filter_map(|writer| writer.join().unwrap()));
        assert!(written.len() >= 2, "a record was dropped though there was room");
        seen.extend(std::iter::from_fn(|| read(&ring)));

        assert!(seen.starts_with(earlier));
        seen.sort();
        written.sort();
        assert_eq!(seen, written);
        assert_eq!(ring.head.load(Relaxed), ring.tail.load(Relaxed));
    });
}

#[test]
fn writers_share_an_empty_ring() {
    check(0, &[]);
}

#[test]
fn writers_pass_the_end_of_the_ring_and_of_its_counters() {
    check(usize::MAX - 1, &[]);
}

#[test]
fn writers_reuse_words_only_when_they_have_been_read() {
    check(0, &[7, 8, 9]);
}
