//! Counts the intervals that lack an end. They get no time.

use kernray_model::words::{counted, duration, grouped};
use kernray_model::{IntervalKind, Note, Severity, Task};

#[derive(Clone, Copy, Default)]
pub struct Incomplete {
    pub complete: u64,
    pub without_start: u64,
    pub without_end: u64,
    /// Both ends were recorded, but other records between them were not.
    pub across_gaps: u64,
    /// The start of the oldest that was still open when the recording ended.
    pub oldest: Option<(u64, Task)>,
}

impl Incomplete {
    pub fn add_open(&mut self, start: u64, task: Task) {
        self.absorb(&Self { without_end: 1, oldest: Some((start, task)), ..Self::default() });
    }

    pub fn absorb(&mut self, other: &Self) {
        self.complete += other.complete;
        self.without_start += other.without_start;
        self.without_end += other.without_end;
        self.across_gaps += other.across_gaps;
        let open = self.oldest.into_iter().chain(other.oldest);
        self.oldest = open.min_by_key(|&(start, task)| (start, task.tid));
    }

    pub fn note(&self, kind: IntervalKind, end: u64, comms: &[String]) -> Option<Note> {
        let all = self.without_start + self.without_end + self.across_gaps;
        let counts = [
            (self.without_start, "without a start"),
            (self.without_end, "without an end"),
            (self.across_gaps, "across lost records"),
        ];
        let counts = counts.into_iter().filter(|&(count, _)| count > 0);
        let counts: Vec<_> =
            counts.map(|(count, why)| format!("{} {why}", grouped(count))).collect();
        let (name, intervals) = (kind.name(), counted(all, "interval"));
        let mut message = format!("{name} leaves out {intervals}: {}", counts.join(", "));
        if let Some((start, Task { comm, tid, .. })) = self.oldest {
            let age = match end.saturating_sub(start) {
                0 => "began with the last record".into(),
                length => format!("had lasted {} by the end", duration(length as f64)),
            };
            message += &format!("; the oldest, in {} ({tid}), {age}", comms[comm.index()]);
        }
        let note = Note::info("incomplete-intervals", message).samples(all);
        let lacks_switch_ins = matches!(kind, IntervalKind::OffCpu | IntervalKind::Wall)
            && self.without_end > self.complete
            && self.without_end > 2 * self.without_start;
        let fix = match () {
            () if self.across_gaps > 0 => "record again with larger buffers, `-m 16M`",
            () if lacks_switch_ins => {
                "`sched_switch` shows a thread's return only with `-a`; record with `--off-cpu`"
            }
            () => return (all > 0).then_some(note),
        };
        Some(Note { severity: Severity::Warning, ..note }.fix(fix))
    }
}
