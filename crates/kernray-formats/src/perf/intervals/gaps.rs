//! The times for which records may be missing. What seems one interval across such a gap may have
//! been many.

use std::io;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::records::{self, Stamp};
use crate::perf::abi::kind;
use crate::perf::scan::{Scan, position};

/// In order, and apart from each other.
#[derive(Default)]
pub struct Gaps(Vec<Range<u64>>);

impl Gaps {
    /// It reads the file once more, if anything is known to be missing.
    pub fn find(scan: &Scan) -> io::Result<Self> {
        if !scan.losses.lacks_records() {
            return Ok(Self::default());
        }
        let (mut finder, mut buffer) = (Finder::default(), Vec::new());
        let mut damage = scan.damage.iter().peekable();
        for chunk in &scan.chunks {
            while damage.next_if(|&&at| at < position(chunk.blob, chunk.range.start)).is_some() {
                finder.add_damage();
            }
            records::read(scan, chunk, &mut buffer)?;
            records::for_each(scan, &buffer, |record_kind, _, bytes| {
                match records::parse(scan, bytes).and_then(|record| Stamp::of(scan, record)) {
                    Some(stamp) if stamp.time != 0 => finder.add(record_kind, stamp),
                    _ if record_kind == kind::FINISHED_ROUND => finder.end_round(),
                    _ => {}
                }
            });
        }
        if damage.next().is_some() || scan.losses.is_cut() && finder.is_in_round {
            finder.add_damage();
        }
        finder.end_damage(u64::MAX);
        Ok(Self::merged(finder.gaps))
    }

    fn merged(mut gaps: Vec<Range<u64>>) -> Self {
        gaps.sort_unstable_by_key(|gap| gap.start);
        gaps.dedup_by(|next, gap| {
            let overlaps = next.start <= gap.end;
            gap.end = if overlaps { gap.end.max(next.end) } else { gap.end };
            overlaps
        });
        Self(gaps)
    }

    #[inline]
    pub fn overlap(&self, start: u64, end: u64) -> bool {
        let first = self.0.partition_point(|gap| gap.end <= start);
        self.0.get(first).is_some_and(|gap| gap.start < end)
    }
}

/// Follows the records in the file's order, which is that of each CPU's buffer.
#[derive(Default)]
struct Finder {
    gaps: Vec<Range<u64>>,
    /// The time of the last record from each buffer.
    last: FxHashMap<Buffer, u64>,
    latest: u64,
    /// `latest` at the end of the last two rounds, in each of which the recorder empties every
    /// buffer. No record to come is older than the first.
    rounds: [u64; 2],
    is_in_round: bool,
    damage: Option<Damage>,
}

/// Where records do not name their CPU, their thread is the best guess.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Buffer {
    Cpu(i32),
    Thread(i32),
}

/// A gap that ends once every buffer has been heard from again, or two rounds have passed.
struct Damage {
    start: u64,
    heard: FxHashSet<Buffer>,
    rounds: u32,
}

impl Finder {
    fn add(&mut self, record_kind: u32, Stamp { time, tid, cpu, .. }: Stamp) {
        let buffer = if cpu >= 0 { Buffer::Cpu(cpu) } else { Buffer::Thread(tid) };
        let last = self.last.insert(buffer, time);
        // The kernel reports a loss when the buffer has room again.
        if record_kind == kind::LOST {
            self.gaps.push(last.unwrap_or(self.rounds[0]).min(time)..time);
        }
        (self.latest, self.is_in_round) = (self.latest.max(time), true);
        if let Some(Damage { heard, .. }) = &mut self.damage
            && heard.insert(buffer)
            && heard.len() == self.last.len()
        {
            self.end_damage(self.latest);
        }
    }

    fn end_round(&mut self) {
        (self.rounds, self.is_in_round) = ([self.rounds[1], self.latest], false);
        if let Some(damage) = &mut self.damage {
            damage.rounds += 1;
            if damage.rounds == 2 {
                self.end_damage(self.latest);
            }
        }
    }

    fn add_damage(&mut self) {
        // With more than any machine has CPUs, the rounds alone decide.
        const MOST_BUFFERS: usize = 8192;
        let last = (self.last.len() <= MOST_BUFFERS).then(|| self.last.values().copied());
        let oldest = || last.and_then(Iterator::min).unwrap_or(0).max(self.rounds[0]);
        let start = self.damage.as_ref().map_or_else(oldest, |earlier| earlier.start);
        self.damage = Some(Damage { start, heard: FxHashSet::default(), rounds: 0 });
    }

    fn end_damage(&mut self, end: u64) {
        self.gaps.extend(self.damage.take().map(|damage| damage.start..end));
    }
}
