use std::io::{self, Write};

use kernray_model::words::{counted, duration, grouped};

use super::{Comparison, Measure, Row, Side, Verdict, are_exact};
use crate::report;
use crate::text::{Column, Grid, Look, Tone, escaped};

/// How many of the rows that are within sampling error are shown.
const MOST_NOISE: usize = 10;

impl Comparison<'_> {
    pub fn write_text(&self, out: &mut dyn Write, look: Look) -> io::Result<()> {
        for (title, side) in ["Before:", "After: "].into_iter().zip(self.sides) {
            let account = format!("{} ({})", side.name, self.extent(side));
            writeln!(out, "{} {}", look.paint(Tone::Strong, title), escaped(&account))?;
        }
        let changed = self.rows.iter().take_while(|row| row.verdict() != Verdict::Noise).count();
        let is_short = self.measure != Measure::Median && self.rows.len() > changed + MOST_NOISE;
        let shown = if is_short { &self.rows[..changed + MOST_NOISE] } else { &self.rows };
        writeln!(out)?;
        Grid::new(self.columns(shown), look).write(out)?;

        let noun = if self.measure == Measure::Median { "region" } else { "row" };
        let (changed, all) = (grouped(changed as u64), counted(self.rows.len() as u64, noun));
        let rest = if is_short { " `--format json` has every row." } else { "" };
        let how = match are_exact(self.sides) {
            true => ". These counts are exact",
            false => " by more than sampling error",
        };
        writeln!(out, "\n{changed} of {all} changed{how}.{rest}")
    }

    fn extent(&self, side: Side) -> String {
        let recording = &side.profile.recording;
        if self.measure == Measure::Median {
            return counted(recording.span_count(), "span");
        }
        let (event, whole) = (&recording.events[side.event], side.whole());
        let samples = counted(whole.samples, "sample");
        match event.unit {
            "samples" => samples,
            unit => format!("{}: {samples}, {}", event.name, value(whole.sum, unit)),
        }
    }

    fn columns(&self, rows: &[Row]) -> Vec<Column> {
        let cells = |text: &dyn Fn(&Row) -> Option<String>, is_verdict: bool| {
            let tone = |row: &Row| match row.verdict() {
                Verdict::Noise => Tone::Faint,
                Verdict::Grew if is_verdict => Tone::Hot,
                Verdict::Shrank if is_verdict => Tone::Good,
                _ => Tone::Plain,
            };
            let cell = |row| (text(row).unwrap_or_else(|| "-".into()), tone(row));
            rows.iter().map(cell).collect::<Vec<_>>().into_iter()
        };
        let side = |side: usize| cells(&|row| Some(value(row.values[side]?, row.unit)), false);
        let error = |row: &Row| {
            let error = row.change?.error;
            Some(if error.is_finite() { format!("±{error:.2}") } else { "too few".into() })
        };
        let is_timed = self.measure == Measure::Median;
        let mut columns = vec![
            Column::numbers(if is_timed { "Median before" } else { "Before" }, side(0)),
            Column::numbers("After", side(1)),
            Column::numbers("Change", cells(&|it| Some(format!("{:+.2}%", it.change?.size)), true)),
            Column::numbers("Error", cells(&error, false)),
            Column::names("Verdict", cells(&|row| Some(row.verdict().to_string()), true)),
        ];
        if let Some((heading, _)) = self.compute.titles() {
            columns.insert(2, Column::numbers(heading, cells(&|row| self.compute.text(row), true)));
        }
        columns.extend(self.keys.iter().map(|&key| {
            let heading = if is_timed { "Region" } else { report::heading(key) };
            Column::names(heading, cells(&|row| row.subject.part(key), false))
        }));
        columns
    }
}

pub fn value(value: f64, unit: &str) -> String {
    match unit {
        "percent" => format!("{value:.2}%"),
        "nanoseconds" => duration(value),
        _ => format!("{} {unit}", grouped(value as u64)),
    }
}
