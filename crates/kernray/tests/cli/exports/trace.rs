//! Checked against the format's documentation, and by the Firefox Profiler's reader of it.

use serde_json::{Value, json};

use super::firefox::Profiler;
use super::*;

/// On a counter of 2 GHz, task 7 spends 10 µs in `outer` with two spans inside, and CPU 1 spends
/// 1.5 µs in no task. The clock is too coarse to show that the second inner span ends in time.
fn lab() -> Lab {
    let mut stream = Kray::new(probe_header());
    for (id, name) in [(1, "outer"), (2, &HOSTILE.replace('~', "\u{fffd}")[..])] {
        let region = wire::Region { id, name, hz: 2_000_000_000, ..Default::default() };
        stream.frame(|out| wire::Region { unit: wire::Unit::Cycles, ..region }.encode(out));
    }
    stream.frame(|out| {
        wire::Task { time: None, task: 7, process: 5, name: "init", is_zero: false }.encode(out)
    });
    for (cpu, sequence, task, region, depth, time, length) in [
        (0, 0, 7, 2, 1, 101, 4000),
        (0, 1, 7, 2, 1, 108, 5000),
        (0, 2, 7, 1, 0, 100, 20_000),
        (1, 0, 0, 1, 0, 103, 3000),
    ] {
        let span = wire::Span { cpu, sequence, task, region, depth, time, length, inner: 0 };
        stream.frame(|out| span.encode(out));
    }
    stream.lab()
}

/// Each complete event as its thread's name, its own name, its start and its length.
fn slices(lab: &Lab, options: &str) -> Vec<Value> {
    let text = lab.output(&format!("export --format trace {options}"));
    let trace: Value = serde_json::from_str(&text).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let slice = |event: &Value| {
        let names_its_thread = |other: &&Value| {
            let ids = |event: &Value| ["pid", "tid"].map(|id| event[id].as_u64().unwrap());
            other["ph"] == "M" && other["name"] == "thread_name" && ids(other) == ids(event)
        };
        let thread = &events.iter().find(names_its_thread).unwrap()["args"]["name"];
        json!([thread, event["name"], event["ts"].as_f64(), event["dur"].as_f64()])
    };
    events.iter().filter(|event| event["ph"] == "X").map(slice).collect()
}

#[test]
fn spans_are_complete_events_in_microseconds_that_nest() {
    let on_cpu = json!(["CPU 1", "outer", 103.0, 1.5]);
    let expected = [
        json!(["init", "outer", 100.0, 10.0]),
        json!(["init", HOSTILE_ESCAPED, 101.0, 2.0]),
        json!(["init", HOSTILE_ESCAPED, 107.5, 2.5]),
        on_cpu.clone(),
    ];
    assert_eq!(slices(&lab(), ""), expected);
    assert_eq!(slices(&lab(), "--cpu 1"), [on_cpu]);
}

#[test]
#[ignore = "needs the Firefox Profiler"]
fn a_viewer_finds_each_threads_spans() {
    let lab = lab();
    lab.output("export --format trace -o out.json");
    let threads = Profiler::load(&lab).threads();
    let found: Vec<_> = threads.iter().map(|it| json!([it["name"], it["markerCount"]])).collect();
    assert!(
        found.contains(&json!(["init", 3])) && found.contains(&json!(["CPU 1", 1])),
        "{found:?}"
    );
}

#[test]
fn a_recording_without_regions_is_refused_and_no_file_is_made() {
    let lab = example::lab();
    let outcome = lab.run(&format!("export --format trace -o out {EXAMPLE}"));
    assert_eq!(outcome.status, Some(1));
    assert_line(&outcome.stderr, &["no timed regions", "--format firefox"]);
    assert!(!lab.path("out").exists());
}
