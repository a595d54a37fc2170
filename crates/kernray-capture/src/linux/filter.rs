//! Counts the records that leave the ring buffers, and enforces the `exclude_` flags, which many
//! events ignore: `cpu-clock` samples guests regardless.

use std::collections::BTreeSet;

use kernray_formats::perf::abi::{flag, kind, misc};
use kernray_formats::perf::write::{Batch, RawRecord};
use kernray_model::Note;
use kernray_model::words::counted;

use super::guests;
use super::samples::{Sample, SampleParser};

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
    pub switches: u64,
    pub lost: u64,
    pub throttles: u64,
}

pub struct RecordFilter {
    pub totals: Totals,
    /// Samples and switches are dropped before this time, and outside of this thread.
    pub since: u64,
    pub only_thread: Option<i32>,
    parser: SampleParser,
    guests: BTreeSet<i32>,
}

impl RecordFilter {
    pub fn new(parser: SampleParser) -> Self {
        Self {
            totals: Totals::default(),
            since: 0,
            only_thread: None,
            parser,
            guests: BTreeSet::new(),
        }
    }

    /// Filters the records of `batch` from the offset `start` on, and names each new guest.
    pub fn apply(&mut self, batch: &mut Batch, start: usize) {
        let (mut read, mut kept, mut new_guests) = (start, start, Vec::new());
        while let Some(record) = RawRecord::first(&batch.records[read..]) {
            let len = record.bytes.len();
            if self.accept(record, &mut new_guests).unwrap_or(true) {
                if kept != read {
                    batch.records.copy_within(read..read + len, kept);
                }
                kept += len;
            }
            read += len;
        }
        batch.records.truncate(kept);
        for (pid, name) in new_guests.into_iter().filter_map(|it| Some((it, guests::name(it)?))) {
            batch.guest(pid, name);
        }
    }

    /// Counts a record, and says whether to keep it. `None` if it cannot be parsed.
    fn accept(&mut self, record: RawRecord, new_guests: &mut Vec<i32>) -> Option<bool> {
        match record.kind {
            kind::LOST => self.totals.lost += u64::from_ne_bytes(record.word(1)?),
            kind::THROTTLE => self.totals.throttles += 1,
            kind::SAMPLE | kind::SWITCH | kind::SWITCH_CPU_WIDE if !self.is_in_scope(record)? => {
                return Some(false);
            }
            kind::SWITCH | kind::SWITCH_CPU_WIDE => self.totals.switches += 1,
            kind::SAMPLE => return self.accept_sample(record, new_guests),
            _ => {}
        }
        Some(true)
    }

    fn is_in_scope(&self, record: RawRecord) -> Option<bool> {
        let (tid, time) = self.parser.thread_and_time(record)?;
        Some(time >= self.since && self.only_thread.is_none_or(|only| only == tid))
    }

    fn accept_sample(&mut self, sample: RawRecord, new_guests: &mut Vec<i32>) -> Option<bool> {
        let Sample { flags, pid, .. } = self.parser.parse(sample)?;
        let idle = if pid == 0 { flag::EXCLUDE_IDLE } else { 0 };
        let excluded_by = match sample.misc & misc::CPUMODE {
            misc::KERNEL => flag::EXCLUDE_HOST | flag::EXCLUDE_KERNEL | idle,
            misc::USER => flag::EXCLUDE_HOST | flag::EXCLUDE_USER,
            misc::HYPERVISOR => flag::EXCLUDE_HV,
            // A guest's recorded mode can be stale, so it decides nothing.
            misc::GUEST_KERNEL | misc::GUEST_USER => flag::EXCLUDE_GUEST,
            _ => 0,
        };
        if flags & excluded_by != 0 {
            return Some(false);
        }
        let is_guest = excluded_by == flag::EXCLUDE_GUEST;
        self.totals.samples += 1;
        self.totals.guest_samples += u64::from(is_guest);
        new_guests.extend((is_guest && self.guests.insert(pid)).then_some(pid));
        Some(true)
    }
}

impl Totals {
    pub fn is_empty(&self) -> bool {
        self.samples == 0 && self.switches == 0
    }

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
