//! Intervals are ordinary events to every reader.

use super::*;

#[test]
fn they_appear_only_when_asked_for_and_a_report_says_so() {
    let lab = intel_lab();
    let outcome = lab.run("report --format json");
    assert_line(&outcome.stderr, &["`--event vm-exit`", "`--event off-cpu`", "`--event wall`"]);
    assert!(!outcome.stderr.contains("irq"));
    let json = outcome.success();
    assert!(!json.contains("vm-exit") && !json.contains("guest/"), "{json}");
    assert!(!lab.run("report --event vm-exit").stderr.contains("`--event"));
}

#[test]
fn a_recording_that_lacks_the_events_is_told_how_to_get_them() {
    let lab = pipe(0).with("profile.kray", &Kray::new(probe_header()).bytes);
    for (command, fix) in [
        ("report perf.data --event vm-exit", "kvm stat record"),
        ("kvm stat report perf.data", "kvm stat record"),
        ("kvm stat report", "kvm stat record"),
        ("export perf.data --format svg --event lock-wait", "lock:contention_begin"),
        ("report profile.kray --event off-cpu", "record --off-cpu"),
        ("report perf.data --event cycles", "sched:sched_switch"),
    ] {
        let outcome = lab.run(command);
        assert_eq!(outcome.status, Some(2), "{command}");
        assert_line(&outcome.stderr, &[fix]);
    }
}

#[test]
fn a_recorded_event_can_be_chosen_too() {
    let report = report(&pipe(0), "sched:sched_waking", "comm", "");
    assert_eq!(report.by("comm"), ["swapper: 1", "writer: 1"]);
}

#[test]
fn each_kind_has_its_own_default_keys() {
    let text = pipe(0).output("report --kallsyms kallsyms --event off-cpu");
    assert_line(&text, &["off-cpu", "3 samples", "2.10 ms"]);
    assert_line(&text, &["49.16%", "reader", "S"]);
    assert_line(&text, &["pipe_read"]);
}

#[test]
fn a_trace_has_each_threads_phases_and_its_intervals_beside_them() {
    let of = |lab: &Lab, options, wanted: &str| -> Vec<String> {
        let slices = slices(lab, options).into_iter().filter(|it| it.0 == wanted);
        slices.map(|(_, name, start, length)| format!("{name} {start}+{length}")).collect()
    };
    let (waits, exits) = (pipe(0), intel_lab());
    let phases = ["running 0+10", "blocked 10+1020", "runnable 1030+10", "running 1040+60"];
    assert_eq!(of(&waits, "", "reader"), phases);
    assert_eq!(of(&waits, "", "writer 50: off-cpu"), ["S 20+1005", "R+ 1040+60"]);

    let phases = ["guest 0+10", "kernel 10+2", "guest 12+8", "kernel 20+1", "runnable 21+30"];
    assert_eq!(of(&exits, "", "vcpu")[..5], phases);
    let first = of(&exits, "--symbols-from guest=guest.elf -e vm-exit", "vcpu 101: vm-exit");
    assert_eq!(first[..2], ["CPUID probe 10+2", "CPUID probe 20+33"]);
}

#[test]
fn the_firefox_profiler_is_given_each_ones_milliseconds() {
    let json = pipe(0).output("export --format firefox --event off-cpu --comms writer");
    let samples = &serde_json::from_str::<Value>(&json).unwrap()["threads"][0]["samples"];
    assert_eq!(samples["weightType"], "tracing-ms");
    assert_eq!(samples["weight"], serde_json::json!([1.005, 0.06]));
}

#[test]
fn two_recordings_are_compared_by_time() {
    let lab = intel_lab();
    let command =
        "diff perf.data perf.data -e vm-exit --symbols-from guest=guest.elf --format json";
    let json: Value = serde_json::from_str(&lab.output(command)).unwrap();
    let idle = json["rows"].as_array().unwrap().iter().find(|row| row["sym"] == "idle").unwrap();
    let share = idle["after"]["value"].as_f64().unwrap();
    assert!((share - 100.0 * 1008.0 / 1275.0).abs() < 0.01, "{idle}");
}

#[test]
fn a_bundle_has_the_symbols_of_a_guest_that_only_exits() {
    let lab = intel_lab();
    let explained = lab.output("explain -e vm-exit --symbols-from guest=guest.elf");
    assert_line(&explained, &["guest.elf"]);
    lab.output("bundle --symbols-from guest=guest.elf -o all");
    assert_eq!(times(&lab, "vm-exit", "sym", "all --label exit=HLT"), ["idle: 1 in 1008"]);
}

#[test]
fn script_prints_each_interval_with_its_labels() {
    let text = intel_lab().output("script -e vm-exit --symbols-from guest=guest.elf");
    assert_line(&text, &["vcpu", "vm-exit", "exit=MSR_WRITE", "msr=0x6e0", "probe"]);
}

#[test]
fn a_trace_of_accesses_has_the_phases_of_one_of_exits() {
    let lab = intel_lab();
    let phases =
        |event| Vec::from_iter(slices(&lab, event).into_iter().filter(|it| it.0 == "vcpu"));
    let expected = phases("-e vm-exit");
    assert!(expected.contains(&("vcpu".into(), "blocked".into(), 102, 198)));
    for event in ["-e vm-mmio", "-e vm-ioport", "-e vm-msr"] {
        assert_eq!(phases(event), expected, "{event}");
    }
}

#[test]
fn wall_has_no_lengths() {
    let outcome = pipe(0).run("spans -e wall");
    assert_eq!(outcome.status, Some(2));
    assert_line(&outcome.stderr, &["`--event off-cpu`"]);
}

#[test]
fn a_name_that_fits_several_events_says_which_it_takes() {
    let outcome = pipe(0).run("report -e sched");
    assert_line(&outcome.stderr, &["as sched:sched_switch", "sched:sched_waking"]);
    assert_line(&outcome.success(), &["sched:sched_switch"]);
}
