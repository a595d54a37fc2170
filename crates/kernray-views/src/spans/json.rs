use std::io::{self, Write};

use kernray_model::query::{Bar, Called, Doubt, Party, Timing};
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
        let bar = |Bar { lengths, count }: &Bar| json!({ "min": lengths.start(), "max": lengths.end(), "count": count });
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
            "mean": timing.mean(),
            "median_interval": timing.interval.as_ref().map(|it| [it.start(), it.end()]),
            "stable": (timing.doubt != Some(Doubt::TooFew)).then_some(timing.doubt.is_none()),
            "histogram": timing.histogram.iter().map(bar).collect::<Value>(),
        })
    }

    fn called(&self, called: &Called) -> Value {
        let mut value = self.party(Some(called.function), called.count);
        value["callers"] =
            called.callers.iter().map(|&(by, count)| self.party(by, count)).collect();
        value
    }

    fn party(&self, party: Option<Party>, count: u64) -> Value {
        let names = &self.profile.names;
        let mut value = json!({
            "dso": party.map(|party| &names.objects[party.object].name),
            "sym": party.and_then(|party| Some(&names.functions[party.function.ok()?].name)),
            "count": count,
        });
        if let Some(Party { function: Err((reason, address)), .. }) = party {
            value["reason"] = reason.code().into();
            value["address"] = format!("{address:#x}").into();
        }
        value
    }
}
