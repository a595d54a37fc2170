use std::io::{self, Write};

use kernray_model::Region;
use kernray_model::query::{Callable, Instability, Timing};
use kernray_model::words::grouped;

use super::Spans;
use crate::label;
use crate::text::{Column, Grid, Look, Tone};

const LONGEST_BAR: u64 = 40;

impl Spans<'_> {
    pub fn write_text(&self, out: &mut dyn Write, look: Look) -> io::Result<()> {
        let is_exact = |timing| self.region_of(timing).exact.is_some();
        let mut is_first = true;
        let mut part = |out: &mut dyn Write| {
            if std::mem::take(&mut is_first) { Ok(()) } else { writeln!(out) }
        };
        if !self.timings.iter().all(is_exact) {
            part(out).and_then(|()| self.write_timings(out, look))?;
        }
        if self.timings.iter().any(is_exact) || !self.unfinished.is_empty() {
            part(out).and_then(|()| self.write_functions(out, look))?;
        }
        for timing in self.timings.iter().filter(|timing| timing.histogram.len() > 1) {
            write_histogram(out, timing, self.region_of(timing), look)?;
        }
        if !self.calls.is_empty() {
            part(out).and_then(|()| self.write_calls(out, look))?;
        }
        if !self.interrupts_off.is_empty() {
            part(out).and_then(|()| self.write_interrupts_off(out, look))?;
        }
        Ok(())
    }

    fn region_of(&self, timing: &Timing) -> &Region {
        &self.profile.recording.regions[timing.region]
    }

    fn write_timings(&self, out: &mut dyn Write, look: Look) -> io::Result<()> {
        let all = || self.timings.iter().filter(|it| self.region_of(it).exact.is_none());
        let lengths = |heading, tone, length: &dyn Fn(&Timing) -> f64| {
            Column::numbers(heading, all().map(|it| (self.region_of(it).spell(length(it)), tone)))
        };
        let name = |timing: &Timing| {
            let name = &self.region_of(timing).name;
            match timing.instability {
                _ if self.profile.recording.has_intervals() => (name.clone(), Tone::Plain),
                None | Some(Instability::TooFew) => (name.clone(), Tone::Plain),
                Some(_) => (format!("{name} (unstable)"), Tone::Doubtful),
            }
        };
        let columns = vec![
            Column::numbers("Count", all().map(|timing| (grouped(timing.count), Tone::Plain))),
            lengths("Total", Tone::Plain, &|timing| timing.total as f64),
            lengths("Min", Tone::Plain, &|timing| timing.min as f64),
            lengths("Median", Tone::Strong, &|timing| timing.median as f64),
            Column::numbers("95% CI", all().map(|timing| (margin(timing), Tone::Faint))),
            lengths("p99", Tone::Plain, &|timing| timing.p99 as f64),
            lengths("Max", Tone::Plain, &|timing| timing.max as f64),
            Column::names("Region", all().map(name)),
        ];
        Grid::new(columns, look).write(out)
    }

    fn write_calls(&self, out: &mut dyn Write, look: Look) -> io::Result<()> {
        let mut rows = Vec::new();
        for called in &self.calls {
            let object = &self.profile.names.objects[called.function.object].name;
            rows.push((called.count, &**object, self.name(called.function), Tone::Plain));
            if called.callers.iter().any(|(caller, _)| caller.is_some()) {
                rows.extend(called.callers.iter().map(|&(caller, count)| {
                    let name = caller.map_or("[unknown]".into(), |caller| self.name(caller));
                    (count, "", format!("  from {name}"), Tone::Faint)
                }));
            }
        }
        let columns = vec![
            Column::numbers("Calls", rows.iter().map(|(count, .., tone)| (grouped(*count), *tone))),
            Column::names("Object", rows.iter().map(|row| (row.1.into(), Tone::Plain))),
            Column::names("Function", rows.iter().map(|(.., name, tone)| (name.clone(), *tone))),
        ];
        Grid::new(columns, look).write(out)
    }

    fn name(&self, callable: Callable) -> String {
        match callable.function {
            Ok(id) => label::function(&self.profile.names, Ok(id)),
            Err((reason, address)) => format!("{address:#x} {}", label::unnamed(reason)),
        }
    }
}

/// The further end of the median's interval.
fn margin(timing: &Timing) -> String {
    let Some(interval) = &timing.interval else { return "-".into() };
    match ((timing.median - interval.start()).max(interval.end() - timing.median), timing.median) {
        (distance, 0) => format!("±{distance}"),
        (distance, median) => format!("±{:.1}%", 100.0 * distance as f64 / median as f64),
    }
}

fn write_histogram(
    out: &mut dyn Write,
    timing: &Timing,
    region: &Region,
    look: Look,
) -> io::Result<()> {
    let overhead = match region.overhead {
        0 => String::new(),
        overhead => format!(", less an overhead of {}", grouped(overhead)),
    };
    let name = look.paint_name(Tone::Strong, &region.name);
    writeln!(out, "\n{name} in {}{overhead}", region.unit)?;
    let bars = || timing.histogram.iter();
    let most = bars().map(|bar| bar.count).max().unwrap_or(1);
    let drawn = |count: u64| "#".repeat(count.saturating_mul(LONGEST_BAR).div_ceil(most) as usize);
    let columns = vec![
        Column::numbers("From", bars().map(|bar| (grouped(*bar.lengths.start()), Tone::Plain))),
        Column::numbers("To", bars().map(|bar| (grouped(*bar.lengths.end()), Tone::Plain))),
        Column::numbers("Count", bars().map(|bar| (grouped(bar.count), Tone::Plain))),
        Column::names("", bars().map(|bar| (drawn(bar.count), Tone::Good))),
    ];
    Grid::new(columns, Look { width: None, ..look }).write(out)
}
