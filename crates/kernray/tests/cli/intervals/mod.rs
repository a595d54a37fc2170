//! Events that are made from intervals, on recordings whose every time is known.

mod exits;
mod handlers;
mod losses;
mod tracepoints;
mod views;
mod waits;

pub use self::exits::intel_lab;
pub use self::handlers::{interrupts, two_lock_waits};
pub use self::waits::pipe;

use serde_json::Value;

use crate::support::*;

const HOST_KERNEL: Linux = Linux {
    functions: &[
        "schedule",
        "do_nanosleep",
        "pipe_read",
        "compute",
        "handle_io",
        "__mutex_lock.constprop.0",
        "mutex_lock",
        "queued_spin_lock_slowpath",
    ],
    ..LINUX
};

const SWITCH_RECORD: u32 = 14;
const OUT: u16 = 1 << 13;
const PREEMPTED: u16 = 1 << 14;
const HAS_SWITCH_RECORDS: u64 = 1 << 26;

fn stack(functions: &str) -> Vec<u64> {
    functions.split(' ').map(|function| HOST_KERNEL.inside(function)).collect()
}

fn lab(traced: &Traced) -> Lab {
    Lab::new(&traced.data).with("kallsyms", HOST_KERNEL.kallsyms())
}

#[track_caller]
fn report(lab: &Lab, event: &str, keys: &str, options: &str) -> Report {
    let command = "report --format json --no-children --kallsyms kallsyms";
    Report::parse(&lab.output(&format!("{command} --event {event} --sort {keys} {options}")))
}

/// Rows as `cell cell: COUNT in MICROSECONDS`, in alphabetical order.
fn rows<'a>(rows: impl IntoIterator<Item = &'a Value>, keys: &str) -> Vec<String> {
    let cell = |value: &Value| match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let line = |row: &Value| {
        let cells: Vec<_> = keys.split(',').map(|key| cell(&row[key])).collect();
        let time = row["period"].as_f64().unwrap() / 1000.0;
        format!("{}: {} in {time}", cells.join(" "), row["samples"])
    };
    let mut lines: Vec<_> = rows.into_iter().map(line).collect();
    lines.sort();
    lines
}

#[track_caller]
fn times(lab: &Lab, event: &str, keys: &str, options: &str) -> Vec<String> {
    rows(report(lab, event, keys, options).rows(), keys)
}

#[track_caller]
fn left_out(lab: &Lab, event: &str) -> String {
    report(lab, event, "comm", "").note("incomplete-intervals")["message"].as_str().unwrap().into()
}

/// A trace's complete events: the track's name, the event's, and its start and length in
/// microseconds after the tenth second.
#[track_caller]
fn slices(lab: &Lab, options: &str) -> Vec<(String, String, u64, u64)> {
    let text = lab.output(&format!("export --format trace --kallsyms kallsyms {options}"));
    let trace: Value = serde_json::from_str(&text).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let tracks: Vec<_> = events.iter().filter(|it| it["name"] == "thread_name").collect();
    let slice = |event: &Value| {
        let is_its = |track: &&&Value| track["pid"] == event["pid"] && track["tid"] == event["tid"];
        let track = &tracks.iter().find(is_its).unwrap()["args"]["name"];
        let [track, name] = [track, &event["name"]].map(|it| it.as_str().unwrap().into());
        let [start, length] = ["ts", "dur"].map(|it| event[it].as_u64().unwrap());
        (track, name, start - 10_000_000, length)
    };
    events.iter().filter(|event| event["ph"] == "X").map(slice).collect()
}
