//! Timed regions and call counts.

use serde_json::{Value, json};

use crate::support::wire::{Calls, Note, NoteKind, Region, Span, Unit};
use crate::support::*;

fn region(id: u64, name: &str) -> Region<'_> {
    Region { id, unit: Unit::Cycles, hz: 2_000_000_000, overhead: 30, inner_overhead: 50, name }
}

fn time(stream: &mut Kray, span: Span) {
    stream.time += 1;
    let span = Span { sequence: stream.number(span.cpu, 1), time: stream.time, ..span };
    stream.frame(|out| span.encode(out));
}

fn spans(stream: &Kray, options: &str) -> Report {
    let command = format!("spans --format json --symbols-from kernel.elf {options}");
    Report::parse(&stream.lab().output(&command))
}

/// Takes each length from 1,001 to 1,100 cycles once, in no order, with two spans inside.
fn steady() -> Kray {
    let mut stream = Kray::new(probe_header());
    for turn in 0..100 {
        let length = 1001 + turn * 37 % 100 + 30 + 2 * 50;
        time(&mut stream, Span { region: 4, length, inner: 2, ..Span::default() });
    }
    stream.frame(|out| region(4, "switch").encode(out));
    stream
}

#[test]
fn a_region_has_its_figures_without_the_overhead() {
    let report = spans(&steady(), "--strict");
    let region = &report.json["regions"][0];
    let figures = ["name", "count", "min", "median", "p99", "max", "median_interval", "stable"];
    assert_eq!(
        figures.map(|key| region[key].clone()).into_iter().collect::<Value>(),
        json!(["switch", 100, 1001, 1050, 1099, 1100, [1040, 1061], true])
    );
    assert_eq!(region["histogram"][0], json!({ "min": 1001, "max": 1010, "count": 10 }));
    let text = steady().lab().output("spans");
    assert_line(&text, &["100", "500.5 ns", "525.0 ns", "±1.0%", "switch"]);
    assert_line(&text, &["1,001", "1,010", "####"]);
}

#[test]
fn regions_alone_draw_no_warning_about_samples() {
    let outcome = steady().lab().run("export --format trace --strict");
    assert_eq!((outcome.status, outcome.stderr.as_str()), (Some(0), ""));
}

#[test]
fn a_warm_up_is_pointed_out_and_the_fix_leaves_it_out() {
    let mut stream = Kray::new(probe_header());
    stream.frame(|out| region(1, "alloc").encode(out));
    for turn in 0..200 {
        let length = if turn < 50 { 3030 } else { 1030 };
        time(&mut stream, Span { region: 1, length, ..Span::default() });
    }
    let report = spans(&stream, "");
    assert_line(report.note("unstable")["message"].as_str().unwrap(), &["1.50 µs to 500.0 ns"]);
    assert_eq!(stream.lab().run("spans --strict").status, Some(3));
    let option = report.fix("unstable").split('`').nth(1).unwrap();
    let region = &spans(&stream, option).json["regions"][0];
    assert_eq!((&region["max"], &region["stable"]), (&json!(1000), &json!(true)));
}

#[test]
fn noise_and_losses_are_told() {
    let mut stream = steady();
    let text = "the frequency governor is powersave";
    stream.frame(|out| Note { kind: NoteKind::Noise, text }.encode(out)).number(0, 5);
    time(&mut stream, Span { region: 4, length: 1100, ..Span::default() });
    time(&mut stream, Span { region: 9, cpu: 1, length: 7, ..Span::default() });
    let report = spans(&stream, "");
    assert_eq!(report.note("noisy-host")["message"], text);
    assert_line(report.note("lost-spans")["message"].as_str().unwrap(), &["5 spans"]);
    let regions = &spans(&stream, "--cpu 1").json["regions"];
    assert_eq!((&regions[0]["name"], &regions[1]), (&json!("[region 9]"), &Value::Null));
}

#[test]
fn calls_are_totals_for_each_function_and_caller() {
    let mut stream = Kray::new(probe_header());
    for (cpu, function, caller, count) in [
        (0, WORK, KMAIN, 5),
        (0, WORK, KMAIN, 70),
        (1, WORK, KMAIN, 20),
        (0, WORK, KMAIN + 8, 10),
        (0, WORK, HALT, 3),
        (0, HALT, 0, 1),
    ] {
        stream.frame(|out| Calls { cpu, space: 0, function, caller, count }.encode(out));
    }
    let party = |sym, count| json!({ "dso": "kernel.elf", "sym": sym, "count": count });
    let calls = &spans(&stream, "--strict").json["calls"];
    assert_eq!((&calls[0]["sym"], &calls[0]["count"]), (&json!("work"), &json!(103)));
    assert_eq!(calls[0]["callers"], json!([party("kmain", 100), party("halt", 3)]));
    assert_eq!(calls[1]["callers"], json!([{ "dso": null, "sym": null, "count": 1 }]));
    assert_eq!(spans(&stream, "--symbols halt").json["calls"][0]["sym"], "halt");

    assert_line(&stream.lab().output("spans --symbols-from kernel.elf"), &["100", "from kmain"]);
    let unnamed = stream.lab().run("spans");
    assert_line(&unnamed.stdout, &["103", "0x100110", "no-symbols"]);
    assert_line(&unnamed.stderr, &["--symbols-from"]);
}

#[test]
fn each_command_points_to_the_other() {
    let outcome = steady().lab().run("report");
    assert_eq!(outcome.status, Some(1));
    assert_line(&outcome.stderr, &["kernray spans"]);
    let outcome = Kray::new(probe_header()).samples(1, kernel_at(WORK), &[]).lab().run("spans");
    assert_eq!(outcome.status, Some(1));
    assert_line(&outcome.stderr, &["kernray report"]);
}
