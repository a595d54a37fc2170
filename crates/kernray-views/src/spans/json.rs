use std::io::{self, Write};

use kernray_model::query::{Bin, CallCounts, Callable, Instability, Timing};
use serde_json::{Value, json};

use super::Spans;
use crate::json;

impl Spans<'_> {
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let regions = self.timings.iter().map(|timing| self.region(timing)).collect();
        let calls = self.calls.iter().map(|called| self.called(called)).collect();
        let notes = self.notes.iter().map(json::note).collect();
        json::write(out, [("regions", regions), ("calls", calls), ("notes", notes)])
    }

    fn region(&self, timing: &Timing) -> Value {
        let region = &self.profile.recording.regions[timing.region];
        let stable = (timing.instability != Some(Instability::TooFew))
            .then_some(timing.instability.is_none());
        json!({
            "name": region.name,
            "unit": region.unit,
            "hz": region.hz,
            "overhead": region.overhead,
            "count": timing.count,
            "total": u64::try_from(timing.total).unwrap_or(u64::MAX),
            "min": timing.min,
            "median": timing.median,
            "p99": timing.p99,
            "max": timing.max,
            "mean": timing.total as f64 / timing.count as f64,
            "median_interval": timing.interval.as_ref().map(|it| [it.start(), it.end()]),
            "stable": stable,
            "histogram": timing.histogram.iter().map(bin).collect::<Value>(),
        })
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

fn bin(Bin { lengths, count }: &Bin) -> Value {
    json!({ "min": lengths.start(), "max": lengths.end(), "count": count })
}
