//! Counts what a recording is missing, and says so.

use std::ops::Range;

use kernray_model::Note;
use kernray_model::words::{counted, grouped};

use super::abi::kind;
use super::layout::Truncation;
use super::record::Record;

#[derive(Default)]
pub struct Losses {
    pub truncation: Option<Truncation>,
    /// Compressed bytes that could not be decoded.
    pub abandoned: u64,
    damaged_bytes: u64,
    damaged_ranges: Vec<String>,
    cuts: Vec<String>,
    lost_records: u64,
    lost_samples: u64,
    throttles: u64,
    trace_bytes: u64,
}

impl Losses {
    pub fn add_damage(&mut self, name: &str, range: Range<u64>, end: u64) {
        self.damaged_bytes += range.end - range.start;
        let until = if range.end == end { "the end".into() } else { grouped(range.end) };
        self.damaged_ranges
            .push(format!("from byte {} to {until} of {name}", grouped(range.start)));
    }

    pub fn add_cut(&mut self, name: &str, range: Range<u64>) {
        let len = counted(range.end - range.start, "byte");
        self.cuts.push(format!(
            "{len} of an incomplete record at byte {} of {name}",
            grouped(range.start)
        ));
    }

    pub fn add_record(&mut self, Record { header, mut body, .. }: Record) -> Option<()> {
        let (counter, amount) = match header.kind {
            kind::LOST => (&mut self.lost_records, body.u64().and(body.u64())?),
            kind::LOST_SAMPLES => (&mut self.lost_samples, body.u64()?),
            kind::THROTTLE => (&mut self.throttles, 1),
            _ => (&mut self.trace_bytes, header.trailing(body)),
        };
        *counter = counter.saturating_add(amount);
        Some(())
    }

    /// Whether any record may be missing from before the last one.
    pub fn lacks_records(&self) -> bool {
        self.lost_records > 0 || self.damaged_bytes > 0 || self.is_cut()
    }

    /// Whether the records end before the recorder meant them to.
    pub fn is_cut(&self) -> bool {
        !matches!(self.truncation, None | Some(Truncation::CutInFeatures)) || !self.cuts.is_empty()
    }

    /// `read` samples were decoded, and `malformed` ones had a sound header but no sound body.
    pub fn notes(&self, read: u64, malformed: u64) -> Vec<Note> {
        let mut notes: Vec<Note> =
            self.truncation_note(read).into_iter().chain(self.damage_note(malformed)).collect();
        // The two kinds of record count the same loss.
        let lost = self.lost_records.max(self.lost_samples);
        if lost > 0 {
            let share = 100.0 * lost as f64 / (lost as f64 + read as f64);
            let message = format!(
                "the kernel dropped {} ({share:.1}%), most likely because the recorder fell behind, so busy moments are undercounted",
                counted(lost, "sample")
            );
            let fix = "record again with larger buffers, `-m 16M`, or at a lower rate with `-F`";
            notes.push(Note::warning("lost-samples", message).samples(lost).fix(fix));
        }
        if self.throttles > 0 {
            let message = format!(
                "the kernel paused sampling {}, because the rate was too high",
                counted(self.throttles, "time")
            );
            let fix =
                "record at a lower rate with `-F`, or raise `kernel.perf_event_max_sample_rate`";
            notes.push(Note::info("throttled", message).fix(fix));
        }
        if self.trace_bytes > 0 {
            let message = format!(
                "{} of hardware trace (Intel PT, CoreSight or SPE) were not decoded",
                counted(self.trace_bytes, "byte")
            );
            let fix = "turn it into samples first: `perf inject --itrace=i100usg --strip -i perf.data -o samples.data`";
            let note = if read == 0 { Note::warning } else { Note::info };
            notes.push(note("trace-not-decoded", message).fix(fix));
        }
        notes
    }

    fn truncation_note(&self, read: u64) -> Option<Note> {
        const COPY: &str =
            "if this is a copy, copy it again; otherwise check the recorder's disk for room";
        let (cause, fix) = match self.truncation {
            Some(Truncation::Unfinished) => (
                "the recorder was killed or is still running: its last samples and its table of build ids are missing".into(),
                "stop perf with Ctrl-C or `kill -INT`, which lets it finish the file",
            ),
            Some(Truncation::Interrupted) => (
                "the recorder was killed, ran out of room or is still running: its last samples are missing".into(),
                "stop `kernray record` with Ctrl-C or `kill`, and check its disk for room",
            ),
            Some(Truncation::CutInRecords { missing }) => {
                (format!("the file is cut short: {} of records and its table of build ids are missing", counted(missing, "byte")), COPY)
            }
            Some(Truncation::CutInFeatures) => ("the file is cut short in its closing description, after the last sample".into(), COPY),
            None if self.cuts.is_empty() => return None,
            None => ("the recording ends in the middle of a record".to_string(), COPY),
        };
        let dropped =
            self.cuts.first().map(|cut| format!(" and dropped {cut}")).unwrap_or_default();
        Some(
            Note::warning(
                "truncated",
                format!("{cause}; read {}{dropped}", counted(read, "whole sample")),
            )
            .fix(fix),
        )
    }

    fn damage_note(&self, malformed: u64) -> Option<Note> {
        let mut parts = Vec::new();
        if let [first, others @ ..] = &self.damaged_ranges[..] {
            let more = if others.is_empty() {
                String::new()
            } else {
                format!(" and in {}", counted(others.len() as u64, "other place"))
            };
            parts.push(format!("{} {first}{more}", counted(self.damaged_bytes, "byte")));
        }
        if self.abandoned > 0 {
            parts.push(format!(
                "{} that cannot be decoded after damage",
                counted(self.abandoned, "compressed byte")
            ));
        }
        if malformed > 0 {
            parts.push(counted(malformed, "malformed sample"));
        }
        let message = format!(
            "the recording is damaged: skipped {}; if a program started there, its samples may be misplaced",
            parts.join(", ")
        );
        (!parts.is_empty()).then(|| {
            Note::warning("damaged", message)
                .fix("copy the file again from where it was recorded, or record again")
        })
    }
}
