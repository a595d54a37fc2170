//! Timed regions and call counts. The page gets every span, so that it can sum any selection.

use std::collections::BTreeMap;

use itertools::Itertools;
use kernray_model::query::{NodeKey, Selection};
use kernray_model::{FrameId, Profile, RegionId, Task};
use serde_json::{Value, json};

use super::clock::Clock;
use super::columns::Column;
use super::data::Data;

/// A span, or without a time so many that were summed.
struct Row {
    region: RegionId,
    length: u64,
    task: Task,
    time: Option<u64>,
    count: u64,
}

pub fn regions<'a>(selection: &Selection<'a>, clock: Clock, data: &mut Data<'a, NodeKey>) -> Value {
    let recording = &selection.profile.recording;
    let single = selection.spans().map(|it| (it.region, it.length, it.task, Some(it.time), 1));
    let summed = selection.summed_spans().map(|it| (it.region, it.length, it.task, None, it.count));
    let row = |(region, length, task, time, count)| Row { region, length, task, time, count };
    let rows =
        single.chain(summed).map(row).sorted_by_key(|it| (it.region, it.length)).collect_vec();
    let region = |rows: &[Row]| {
        let region = &recording.regions[rows[0].region];
        let tasks = rows.iter().map(|row| data.task(recording, &row.task).into()).collect();
        let slots = rows.iter().map(|row| row.time.map_or(0, |time| clock.slot(time)));
        let summed = rows.iter().map(|row| if row.time.is_some() { 0 } else { row.count });
        json!({
            "name": region.name,
            "unit": region.unit,
            "hz": region.hz,
            "length": data.columns.add(Column::of_deltas(rows.iter().map(|row| row.length))),
            "slot": data.columns.add(slots.collect()),
            "task": data.columns.add(tasks),
            "summed": data.columns.add(summed.collect()),
        })
    };
    rows.chunk_by(|a, b| a.region == b.region).map(region).collect()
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
