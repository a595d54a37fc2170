//! Looks at each record on its way out of the buffers: counts it, and drops the samples that were
//! to be left out. Many events ignore some of those wishes; `cpu-clock` samples guests regardless.

use std::collections::BTreeSet;

use kernray_formats::perf::abi::{flag, kind, misc};
use kernray_formats::perf::write::{Batch, RawRecord, RecordedEvent};
use kernray_model::Note;
use kernray_model::words::counted;
use rustc_hash::FxHashMap;

use super::guests;

/// The flags that hold whether or not the kernel honours them.
pub const ENFORCED: u64 = flag::EXCLUDE_USER
    | flag::EXCLUDE_KERNEL
    | flag::EXCLUDE_HV
    | flag::EXCLUDE_IDLE
    | flag::EXCLUDE_HOST
    | flag::EXCLUDE_GUEST;

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub samples: u64,
    pub guest_samples: u64,
    pub lost: u64,
    pub throttles: u64,
}

pub struct Sieve {
    pub totals: Totals,
    /// The flags of the only event, or else of each by its ids.
    only: Option<u64>,
    by_id: FxHashMap<u64, u64>,
    guests: BTreeSet<i32>,
}

impl Sieve {
    pub fn new(events: &[RecordedEvent]) -> Self {
        let ids = events.iter().flat_map(|it| it.ids.iter().map(|&id| (id, it.attr.flags)));
        let only = if let [event] = events { Some(event.attr.flags) } else { None };
        Self { totals: Totals::default(), only, by_id: ids.collect(), guests: BTreeSet::new() }
    }

    /// Sifts the records of `batch` from the offset `start` on, and names each new guest.
    pub fn sift(&mut self, batch: &mut Batch, start: usize) {
        let (mut read, mut kept) = (start, start);
        while let Some(record) = RawRecord::first(&batch.records[read..]) {
            let len = record.bytes.len();
            let (is_wanted, new_guest) = self.judge(record).unwrap_or((true, None));
            if let Some((pid, name)) = new_guest.and_then(|pid| Some((pid, guests::name(pid)?))) {
                batch.guest(pid, name);
            }
            if is_wanted && kept != read {
                batch.records.copy_within(read..read + len, kept);
            }
            kept += if is_wanted { len } else { 0 };
            read += len;
        }
        batch.records.truncate(kept);
    }

    /// Whether a sample is wanted, and its guest if that is new. `None` for any other record.
    fn judge(&mut self, record: RawRecord) -> Option<(bool, Option<i32>)> {
        match record.kind {
            kind::LOST => self.totals.lost += u64::from_ne_bytes(record.word(1)?),
            kind::THROTTLE => self.totals.throttles += 1,
            kind::SAMPLE => return self.judge_sample(record),
            _ => {}
        }
        None
    }

    fn judge_sample(&mut self, sample: RawRecord) -> Option<(bool, Option<i32>)> {
        let (flags, task) = match self.only {
            Some(flags) => (flags, sample.word(1)?),
            None => (*self.by_id.get(&u64::from_ne_bytes(sample.word(0)?))?, sample.word(2)?),
        };
        let pid = i32::from_ne_bytes(*task.first_chunk()?);
        let idle = if pid == 0 { flag::EXCLUDE_IDLE } else { 0 };
        let against = match sample.misc & misc::CPUMODE {
            misc::KERNEL => flag::EXCLUDE_HOST | flag::EXCLUDE_KERNEL | idle,
            misc::USER => flag::EXCLUDE_HOST | flag::EXCLUDE_USER,
            misc::HYPERVISOR => flag::EXCLUDE_HV,
            // A guest's recorded mode can be stale, so it decides nothing.
            misc::GUEST_KERNEL | misc::GUEST_USER => flag::EXCLUDE_GUEST,
            _ => 0,
        };
        if flags & against != 0 {
            return Some((false, None));
        }
        let is_guest = against == flag::EXCLUDE_GUEST;
        self.totals.samples += 1;
        self.totals.guest_samples += u64::from(is_guest);
        Some((true, (is_guest && self.guests.insert(pid)).then_some(pid)))
    }
}

impl Totals {
    pub fn notes(&self) -> Vec<Note> {
        let mut notes = Vec::new();
        if self.lost > 0 {
            let share = 100.0 * self.lost as f64 / (self.lost + self.samples) as f64;
            let lost = counted(self.lost, "sample");
            let message = format!("the kernel dropped {lost} ({share:.1}%)");
            let fix = "record at a lower rate with `-F`, or with larger buffers, `-m 16M`";
            notes.push(Note::warning("lost-samples", message).samples(self.lost).fix(fix));
        }
        if self.throttles > 0 {
            let times = counted(self.throttles, "time");
            let message = format!("the kernel paused sampling {times}, as the rate was too high");
            let fix = "record at a lower rate, or raise `kernel.perf_event_max_sample_rate`";
            notes.push(Note::info("throttled", message).fix(fix));
        }
        notes
    }
}
