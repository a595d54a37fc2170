//! Timed regions and call counts. The page gets every span, so that it can sum any selection.

use std::collections::BTreeMap;

use itertools::Itertools;
use kernray_model::query::{NodeKey, Selection};
use kernray_model::{FrameId, Profile, Span};
use serde_json::{Value, json};

use super::clock::Clock;
use super::columns::Column;
use super::data::Data;

pub fn regions<'a>(selection: &Selection<'a>, clock: Clock, data: &mut Data<'a, NodeKey>) -> Value {
    let recording = &selection.profile.recording;
    let spans = selection.spans().sorted_by_key(|span| (span.region, span.length)).collect_vec();
    let region = |spans: &[&Span]| {
        let region = &recording.regions[spans[0].region];
        let tasks = spans.iter().map(|span| data.task(recording, &span.task).into()).collect();
        json!({
            "name": region.name,
            "unit": region.unit,
            "hz": region.hz,
            "length": data.columns.add(Column::of_deltas(spans.iter().map(|span| span.length))),
            "slot": data.columns.add(spans.iter().map(|span| clock.slot(span.time)).collect()),
            "task": data.columns.add(tasks),
        })
    };
    spans.chunk_by(|a, b| a.region == b.region).map(region).collect()
}

/// Each is a function, its caller if that is known, and a count.
pub fn calls(selection: &Selection, data: &mut Data<NodeKey>) -> Value {
    let profile @ Profile { recording, names } = selection.profile;
    // Inlined functions are never called.
    let real = |frame: FrameId| names.symbolized(frame).last().unwrap_or(names.leaf(frame));
    let mut function = |frame| data.function(NodeKey::of_frame(real(frame), profile));
    let mut counts = BTreeMap::<_, u64>::new();
    for calls in recording.calls.iter().filter(|it| selection.has_frame(real(it.function))) {
        let pair = (function(calls.function), calls.caller.map(&mut function));
        let count = counts.entry(pair).or_default();
        *count = count.saturating_add(calls.count);
    }
    counts.into_iter().map(|((function, caller), count)| json!([function, caller, count])).collect()
}
