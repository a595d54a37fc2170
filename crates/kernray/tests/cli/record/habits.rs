//! perf's command lines for `record` and `script`, each beside perf itself.

use std::collections::BTreeSet;

use super::events::with_tracefs;
use super::{Running, compile, shell, wait_until};
use crate::exports::firefox::Profiler;
use crate::support::*;

fn lab() -> Lab {
    let lab = Lab::empty();
    compile(&lab, "cc", "threads.c", "-g -pthread -fno-omit-frame-pointer -no-pie -o threads");
    lab
}

fn perf(lab: &Lab, arguments: &str) -> String {
    Outcome::of(&mut lab.command("perf", arguments)).success()
}

/// Runs the same line with both, to `perf.data` and to `ours.data`.
fn record(lab: &Lab, arguments: &str) {
    perf(lab, &format!("record -N -B -o perf.data {arguments}"));
    lab.output(&format!("record -N -o ours.data {arguments}"));
}

/// The distinct lines that perf prints of these fields, for perf's recording and for ours.
fn seen(lab: &Lab, fields: &str) -> [BTreeSet<String>; 2] {
    ["perf.data", "ours.data"].map(|file| {
        let text = perf(lab, &format!("script -i {file} -F {fields}"));
        text.lines().map(|line| line.trim().into()).collect()
    })
}

#[test]
#[ignore = "needs perf and the right to sample"]
fn the_kernel_is_asked_for_what_perf_asks_it_for() {
    let lab = lab();
    for (options, expected) in [
        ("-k mono -g", &["use_clockid: 1", "clockid: 1", "CALLCHAIN"][..]),
        ("-k CLOCK_MONOTONIC_RAW", &["clockid: 4"]),
        ("-d -e page-faults", &["|ADDR|", "mmap_data: 1"]),
        ("-R -T --sample-cpu", &["|TIME|", "|CPU|", "|RAW"]),
        ("--switch-events", &["context_switch: 1"]),
        ("--call-graph fp,16", &["CALLCHAIN", "sample_max_stack: 16"]),
        ("-e cpu-clock/freq=99/", &["cpu-clock/freq=99/", "sample_freq }: 99,", "freq: 1"]),
        ("-e task-clock/period=99999,name=tick/", &["tick:", "sample_freq }: 99999,"]),
        ("-e cpu-clock/call-graph=dwarf,stack-size=512/", &["sample_stack_user: 512"]),
        ("-N -B", &["|TID|"]),
    ] {
        record(&lab, &format!("--all-user {options} ./threads 30"));
        for file in ["perf.data", "ours.data"] {
            assert_line(&perf(&lab, &format!("evlist -v -i {file}")), expected);
        }
    }
    let quiet = lab.run("record -q -B -e cpu-clock:u -g ./threads 30");
    assert_eq!((quiet.status, &*quiet.stderr), (Some(0), ""));
    assert!(!lab.path("home/.debug").exists());
}

#[test]
#[ignore = "needs perf and the right to sample"]
fn a_group_is_one_to_perf_and_may_be_sampled_by_its_leader() {
    let lab = lab();
    record(&lab, "-e {cpu-clock,page-faults} -e cs ./threads 30");
    let groups = |file| perf(&lab, &format!("evlist -g -i {file}"));
    assert_line(&groups("ours.data"), &["{cpu-clock,page-faults}"]);
    assert_eq!(groups("ours.data"), groups("perf.data"));

    // Only the leader's samples are taken, and each gives how far the other has counted.
    let (_workload, worker) = running(&lab);
    lab.output(&format!("record -N -g -e {{cpu-clock,task-clock}}:S -t {worker} sleep 0.5"));
    let text = lab.output("script -G -F time,event");
    let times =
        |event| text.lines().filter_map(move |line| line.trim().strip_suffix(event)).map(str::trim);
    assert!(
        times("cpu-clock:").count() > 0 && times("cpu-clock:").eq(times("task-clock:")),
        "{text}"
    );
    assert_eq!(sorted_lines(&text), sorted_lines(&perf(&lab, "script -G -F time,event")));
}

/// With its second thread's id.
fn running(lab: &Lab) -> (Running, String) {
    let workload = Running(lab.command("./threads", "600000 ready").spawn().unwrap());
    let id = || std::fs::read_to_string(lab.path("ready")).unwrap_or_default();
    wait_until(|| id().ends_with('\n'));
    (workload, id().trim().into())
}

#[test]
#[ignore = "needs perf and the right to sample"]
fn the_same_threads_and_times_are_sampled_as_by_perf() {
    let lab = lab();
    let comms = |arguments: &str, expected: &[&str]| {
        record(&lab, &format!("-e cpu-clock:u {arguments}"));
        seen(&lab, "comm")
            .iter()
            .for_each(|seen| assert!(seen.iter().eq(expected), "{arguments}: {seen:?}"));
    };
    comms("./threads 30", &["threads", "worker"]);
    comms("-i ./threads 30", &["threads"]);
    let (workload, worker) = running(&lab);
    comms(&format!("-t {worker} -- sleep 0.5"), &["worker"]);
    drop(workload);

    // Each program faults as it starts, and the second starts well after the delay.
    lab.write("late", "/bin/true; sleep 3; exec ./threads 1");
    record(&lab, "-D 1500 -e page-faults:u -c 1 sh late");
    for seen in seen(&lab, "comm") {
        assert!(seen.contains("threads") && !seen.contains("true"), "{seen:?}");
    }
    assert_line(&lab.output("script -i ours.data -F ip,sym"), &["_start"]);
}

#[test]
#[ignore = "needs perf and the right to sample"]
fn data_addresses_switches_and_depths_are_recorded() {
    let lab = lab();
    record(&lab, "-d -e page-faults:u -c 1 ./threads 1");
    let symbols = Outcome::of(&mut lab.command("nm", "threads")).success();
    let touched = symbols.lines().find_map(|line| line.strip_suffix(" B touched")).unwrap();
    let touched = touched.trim_start_matches('0');
    assert!(seen(&lab, "addr").iter().all(|seen| seen.contains(touched)));
    assert_eq!(lab.output("script -F addr"), perf(&lab, "script -F addr"));
    let report = lab.report(&format!("ours.data --label daddr=0x{touched}"));
    assert_eq!(report.names(), ["main: 1"]);

    record(&lab, "--switch-events -e cpu-clock:u sleep 0.05");
    for file in ["perf.data", "ours.data"] {
        let text = perf(&lab, &format!("script --show-switch-events -i {file}"));
        assert_line(&text, &["sleep", "PERF_RECORD_SWITCH OUT"]);
    }

    lab.output("record -N --call-graph fp,2 -e cpu-clock:u ./threads 30");
    let depth = |stack: &String| stack.matches(';').count();
    assert_eq!(lab.stacks("--no-inline").iter().map(depth).max(), Some(2));
}

#[test]
#[ignore = "needs perf and the right to sample"]
fn script_prints_the_fields_that_perf_does() {
    let lab = lab();
    let samples = |text: String| -> Vec<String> {
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        lines.map(String::from).collect()
    };
    for stacks in ["--call-graph fp,2", ""] {
        perf(
            &lab,
            &format!(
                "record -N -o perf.data -F 500 --sample-cpu -e cpu-clock:u {stacks} ./threads 30"
            ),
        );
        for options in [
            "-F +pid",
            "--header -F comm,pid,tid,time,event,ip,sym,dso",
            // For a caller, perf gives the line after the call.
            "-F +srcline --max-stack 1",
            "--ns --max-stack 1",
            "-F -period,-dso -G",
            "-F pid,cpu",
            "-F ip",
            "-F sw:tid,time",
        ] {
            let script = format!("script --symbols spin {options}");
            let ours = samples(lab.output(&script));
            assert!(!ours.is_empty());
            assert_eq!(ours, samples(perf(&lab, &script)), "{stacks} {options}");
        }
    }
}

#[test]
#[ignore = "needs the Firefox Profiler and the right to sample"]
fn the_firefox_profiler_imports_scripts_text() {
    let lab = lab();
    lab.output("record -g -e cpu-clock:u ./threads 60");
    let spinning = lab.report("--no-inline").counts("comm,sym");
    for options in ["-F +pid", "--header -F comm,pid,tid,time,event,ip,sym,dso", "--header -F +pid"]
    {
        lab.write("out.json", lab.output(&format!("script --no-inline {options}")));
        let profiler = Profiler::load(&lab);
        let threads = profiler.threads();
        assert_eq!(threads.len(), 2, "{threads:?}");
        assert_eq!(threads[0]["pid"], threads[1]["pid"]);
        let all = spinning["threads spin"] + spinning["worker spin"];
        let functions = profiler.functions(|_| true);
        assert_eq!(functions.get("spin"), Some(&all), "{options}: {functions:?}");
        drop(profiler);
        shell(&lab, "rm -r home/.profiler-cli").success();
    }
}

#[test]
#[ignore = "needs root and perf"]
fn a_filter_is_for_all_tracepoints_of_the_option_before_it() {
    let lab = Lab::empty()
        .with("work", "for n in 1 2 3 600 700; do head -c $n /dev/zero; done >/dev/null");
    let events = r#"-e syscalls:sys_enter_w?ite --filter "count > 2" --filter "count < 700" -e sched:sched_process_exec"#;
    for recorder in ["perf record -o perf.data", "$kernray record -o ours.data"] {
        with_tracefs(&lab, &format!("{recorder} -N {events} sh work")).success();
    }
    for file in ["perf.data", "ours.data"] {
        let report = lab.report(&format!("{file} --sort count"));
        let counts =
            report.rows().map(|row| (row["count"].as_str(), row["samples"].as_u64().unwrap()));
        assert_eq!(Vec::from_iter(counts), [(Some("0x3"), 1), (Some("0x258"), 1), (None, 6)]);
    }
    for (options, words) in [
        ("-e syscalls:sys_enter_write --filter size==1", ["size==1", "fd, buf, count"]),
        ("-e cpu-clock --filter a==1", ["cpu-clock", "no tracepoint"]),
        ("--filter a==1 -e sched:sched_switch", ["--filter", "follow"]),
        ("-e sched:nothing*", ["no tracepoint", "sched:nothing*"]),
        ("-e cs/frequency=1/", ["frequency=1", "freq,"]),
    ] {
        let outcome = with_tracefs(&lab, &format!("$kernray record {options} true"));
        assert_eq!(outcome.status, Some(2), "{}", outcome.stderr);
        assert_line(&outcome.stderr, &words);
    }
}

#[test]
#[ignore = "needs root"]
fn a_killed_recording_and_a_live_view_have_their_fields() {
    let lab = Lab::empty()
        .with("work", "until $kernray script >/dev/null 2>&1; do sleep 0.1; done; kill -9 $PPID");
    with_tracefs(&lab, "$kernray record -N -e sched:sched_process_exec /bin/sh work");
    assert!(lab.report("").notes().any(|note| note["code"] == "truncated"));
    assert_line(&lab.output("script"), &["sched_process_exec: filename=/bin/sh"]);

    let top = "$kernray top --stdio -e sched:sched_process_exec --sort filename /bin/sleep 0.7";
    assert_line(&with_tracefs(&lab, top).success(), &["100.00%", "/bin/sleep"]);
}
