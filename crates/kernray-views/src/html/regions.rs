//! Timed regions. The page gets every span, so that it can sum those in any selection.

use kernray_model::{Profile, Span};
use serde_json::{Value, json};

use super::clock::Clock;
use super::columns::Columns;

pub fn outline(
    profile: &Profile,
    mut spans: Vec<&Span>,
    clock: &Clock,
    columns: &mut Columns,
) -> Value {
    spans.sort_by_key(|span| (span.region, span.length));
    let region = |spans: &[&Span]| {
        let region = &profile.recording.regions[spans[0].region];
        json!({
            "name": region.name,
            "unit": region.unit,
            "hz": region.hz,
            "length": columns.push_deltas(spans.iter().map(|span| span.length)),
            "slot": columns.push(spans.iter().map(|span| clock.slot(span.time).into())),
            // An unknown CPU is -1.
            "cpu": columns.push(spans.iter().map(|s| u64::try_from(s.task.cpu).map_or(0, |n| n + 1))),
        })
    };
    spans.chunk_by(|a, b| a.region == b.region).map(region).collect()
}
