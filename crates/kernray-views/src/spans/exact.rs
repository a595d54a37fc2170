//! What an emulator has measured, as text.

use std::io::{self, Write};

use kernray_model::query::Timing;
use kernray_model::words::grouped;
use kernray_model::{Census, FrameId, InterruptsOff};

use super::Spans;
use crate::label;
use crate::text::{Column, Grid, Look, Tone};

const STRETCHES_SHOWN: usize = 20;

impl Spans<'_> {
    pub(super) fn write_functions(&self, out: &mut dyn Write, look: Look) -> io::Result<()> {
        let regions = &self.profile.recording.regions;
        let timed = self.timings.iter().map(|timing| (&regions[timing.region], Some(timing)));
        let rows = timed.chain(self.unfinished.iter().map(|&region| (region, None)));
        let rows =
            Vec::from_iter(rows.filter_map(|(region, it)| Some((region, region.exact?, it))));
        let of_timing = |heading, tone, figure: fn(&Timing) -> String| {
            Column::numbers(
                heading,
                rows.iter().map(|row| (row.2.map_or("-".into(), figure), tone)),
            )
        };
        let of_census = |heading, figure: fn(Census) -> u64| {
            let cells = rows.iter().map(|row| (grouped(figure(row.1)), Tone::Faint));
            rows.iter().any(|row| figure(row.1) > 0).then(|| Column::numbers(heading, cells))
        };
        let mut columns = vec![
            of_timing("Returned", Tone::Plain, |it| grouped(it.count)),
            of_timing("Total", Tone::Plain, |it| grouped(it.total.try_into().unwrap_or(u64::MAX))),
            of_timing("Min", Tone::Plain, |it| grouped(it.min)),
            of_timing("Median", Tone::Strong, |it| grouped(it.median)),
            of_timing("p99", Tone::Plain, |it| grouped(it.p99)),
            of_timing("Max", Tone::Plain, |it| grouped(it.max)),
        ];
        columns.extend(of_census("Interrupted", |it| it.interrupted));
        columns.extend(of_census("Left out", |it| it.left_out));
        columns.extend(of_census("Unfinished", |it| it.unfinished));
        columns.push(Column::names(
            "Function",
            rows.iter().map(|it| (it.0.name.clone(), Tone::Plain)),
        ));
        writeln!(out, "Lengths of calls, in instructions")?;
        Grid::new(columns, look).write(out)
    }

    pub(super) fn write_interrupts_off(&self, out: &mut dyn Write, look: Look) -> io::Result<()> {
        let all = || self.interrupts_off.iter().take(STRETCHES_SHOWN);
        let numbers = |heading, tone, figure: fn(&InterruptsOff) -> u64| {
            Column::numbers(heading, all().map(|it| (grouped(figure(it)), tone)))
        };
        let columns = vec![
            numbers("Longest", Tone::Strong, |it| it.longest),
            numbers("Count", Tone::Plain, |it| it.count),
            numbers("Total", Tone::Plain, |it| it.total),
            Column::names("Began in", all().map(|it| (self.spell(it.began), Tone::Plain))),
            Column::names("Ended in", all().map(|it| (self.spell(it.ended), Tone::Plain))),
        ];
        writeln!(out, "Longest stretches with interrupts off, in instructions")?;
        Grid::new(columns, look).write(out)
    }

    /// The real function, and the line in it or else the address.
    fn spell(&self, id: FrameId) -> String {
        let frame = self.outermost(id);
        let address = || format!("{:#x}", self.profile.recording.frames[id].location.number());
        let line = frame.line.as_ref().map_or_else(address, label::line);
        format!("{} ({line})", label::function(&self.profile.names, frame.function))
    }
}
