use std::io::{self, Write};

use kernray_model::query::{Bin, CallCounts, Callable, Instability, Timing};
use kernray_model::{Census, FrameId, InterruptsOff, Region};
use serde_json::{Value, json};

use super::Spans;
use crate::json;

impl Spans<'_> {
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let timed = self.timings.iter().map(|timing| self.timed(timing));
        let regions = timed.chain(self.unfinished.iter().map(|it| region(it, None))).collect();
        let calls = self.calls.iter().map(|called| self.called(called)).collect();
        let notes = self.notes.iter().map(json::note).collect();
        let off = self.interrupts_off.iter().map(|it| self.stretches(it)).collect();
        json::write(
            out,
            [("regions", regions), ("calls", calls), ("interrupts_off", off), ("notes", notes)],
        )
    }

    fn timed(&self, timing: &Timing) -> Value {
        region(&self.profile.recording.regions[timing.region], Some(timing))
    }

    fn stretches(
        &self,
        &InterruptsOff { began, ended, count, total, longest }: &InterruptsOff,
    ) -> Value {
        let [began, ended] = [began, ended].map(|frame| self.place(frame));
        json!({ "longest": longest, "count": count, "total": total, "began": began, "ended": ended })
    }

    fn place(&self, id: FrameId) -> Value {
        let (names, frame) = (&self.profile.names, self.outermost(id));
        let mut value = json!({
            "dso": names.objects[frame.object].name,
            "sym": frame.function.ok().map(|function| &names.functions[function].name),
            "address": format!("{:#x}", self.profile.recording.frames[id].location.number()),
            "file": frame.line.as_ref().map(|line| &*line.file),
            "line": frame.line.as_ref().map(|line| line.number),
        });
        if let Err(reason) = frame.function {
            value["reason"] = reason.code().into();
        }
        value
    }

    fn called(&self, called: &CallCounts) -> Value {
        let mut value = self.callable(Some(called.function), called.count);
        value["callers"] =
            called.callers.iter().map(|&(by, count)| self.callable(by, count)).collect();
        value
    }

    fn callable(&self, callable: Option<Callable>, count: u64) -> Value {
        let names = &self.profile.names;
        let mut value = json!({
            "dso": callable.map(|callable| &names.objects[callable.object].name),
            "sym": callable.and_then(|callable| Some(&names.functions[callable.function.ok()?].name)),
            "count": count,
        });
        if let Some(Callable { function: Err((reason, address)), .. }) = callable {
            value["reason"] = reason.code().into();
            value["address"] = format!("{address:#x}").into();
        }
        value
    }
}

/// Without a timing, none of its calls returned.
fn region(region: &Region, timing: Option<&Timing>) -> Value {
    let judged = timing.filter(|it| it.instability != Some(Instability::TooFew));
    let mut value = json!({
        "name": region.name,
        "unit": region.unit,
        "hz": region.hz,
        "overhead": region.overhead,
        "count": timing.map_or(0, |it| it.count),
        "total": timing.map_or(0, |it| u64::try_from(it.total).unwrap_or(u64::MAX)),
        "min": timing.map(|it| it.min),
        "median": timing.map(|it| it.median),
        "p99": timing.map(|it| it.p99),
        "max": timing.map(|it| it.max),
        "mean": timing.map(|it| it.total as f64 / it.count as f64),
        "median_interval": timing.and_then(|it| it.interval.as_ref()).map(|it| [it.start(), it.end()]),
        "stable": judged.map(|it| it.instability.is_none()),
        "histogram": timing.iter().flat_map(|it| &it.histogram).map(bin).collect::<Value>(),
    });
    if let Some(Census { unfinished, interrupted, left_out }) = region.exact {
        value["unfinished"] = unfinished.into();
        value["interrupted"] = interrupted.into();
        value["left_out"] = left_out.into();
    }
    value
}

fn bin(Bin { lengths, count }: &Bin) -> Value {
    json!({ "min": lengths.start(), "max": lengths.end(), "count": count })
}
