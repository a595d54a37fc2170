//! How many records a file holds, in the form of `perf report --stats`.

use std::io::{self, Write};

use kernray_model::{EventId, Recording};

use crate::text::escaped;

/// `records` has a count for each type, and is empty for a format without such types.
pub fn write(
    out: &mut dyn Write,
    records: &[(String, u64)],
    recording: &Recording,
) -> io::Result<()> {
    if !records.is_empty() {
        let total: u64 = records.iter().map(|(_, count)| count).sum();
        writeln!(out, "Aggregated stats:\n{:>16} events: {total:10}", "TOTAL")?;
        for (name, count) in records {
            let percent = 100.0 * *count as f64 / total as f64;
            writeln!(out, "{name:>16} events: {count:10}  ({percent:4.1}%)")?;
        }
    }
    for (index, event) in recording.events.iter().enumerate() {
        let samples: u64 = recording.samples_of(EventId::from(index)).map(|it| it.count).sum();
        if samples > 0 {
            writeln!(
                out,
                "{} stats:\n{:>16} events: {samples:10}",
                escaped(&event.name),
                "SAMPLE"
            )?;
        }
    }
    Ok(())
}
