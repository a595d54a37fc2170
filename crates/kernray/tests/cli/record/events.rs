//! Events are opened as perf opens them, and perf can use the result.

use std::fs;

use super::{RECORD, Running, as_nobody, perfs, shell, wait_until, with_shares};
use crate::support::*;

/// In a mount namespace of its own.
fn after_mounting(lab: &Lab, mount: &str, command: &str) -> Outcome {
    shell(lab, &format!("unshare --mount sh -c 'mount {mount} && {command}'"))
}

/// The command may hold no single quote. Its wildcards are not the shell's.
pub fn with_tracefs(lab: &Lab, command: &str) -> Outcome {
    after_mounting(lab, "-t tracefs nodev /sys/kernel/tracing; set -f", command)
}

fn total_period(report: &Report) -> u64 {
    report.rows().map(|row| row["period"].as_u64().unwrap()).sum()
}

/// perf and kernray watch one and the same run.
#[test]
#[ignore = "needs root and perf"]
fn a_tracepoint_has_the_counts_and_weights_that_perf_gives_it() {
    let lab = with_shares("");
    for options in ["-e sched:sched_stat_runtime", "-e sched:sched_stat_runtime -c 1000"] {
        // The buffers hold the whole run, so a busy machine loses nothing.
        let perf = format!("perf record -N {options} -m 64M -o perf.data ./shares 5");
        let both = format!("$kernray record {options} -m 64M -o ours.data {perf}");
        with_tracefs(&lab, &both).success();
        let [ours, perfs] =
            ["ours.data", "perf.data"].map(|it| lab.report(&format!("{it} --comms shares")));
        let rows = |report: &Report| report.counts("comm")["shares"];
        // The process has its name a moment before perf's events start.
        assert!(rows(&ours).abs_diff(rows(&perfs)) <= 3, "{} {}", rows(&ours), rows(&perfs));
        for report in [ours, perfs] {
            let (total, notes) = (total_period(&report), report.warnings());
            assert!((480_000_000..560_000_000).contains(&total), "{options}: {total} {notes:?}");
        }
    }
}

#[test]
#[ignore = "needs root, and perf_event_paranoid at 2 or below"]
fn an_ordinary_user_gets_user_stacks() {
    let lab = with_shares("-fno-omit-frame-pointer");
    for option in ["-g", "--call-graph dwarf"] {
        as_nobody(&lab, &format!("{RECORD} {option} ./shares 2")).success();
        let stacks = Stacks::of(&lab, "");
        assert!(stacks.through("main;heavy") > 50, "{option}: {stacks:?}");
    }
}

#[test]
#[ignore = "needs perf, the newest perf and the right to sample"]
fn perf_unwinds_our_copied_stacks() {
    let lab = with_shares("-g -fomit-frame-pointer");
    let attached = Running(lab.command("./shares", "600 ready").spawn().unwrap());
    wait_until(|| lab.path("ready").exists());
    for target in ["./shares 2".into(), format!("-p {} sleep 2", attached.0.id())] {
        lab.output(&format!("record -e cpu-clock:u -F 199 --call-graph dwarf {target}"));
        let ours = Stacks::of(&lab, "").through("main;heavy") as usize;
        assert!(ours > 0);
        for perf in perfs() {
            let script =
                Outcome::of(&mut lab.command(&perf, "script --no-inline -F ip,sym")).success();
            let names: Vec<_> = script.lines().map(|line| line.split_whitespace().last()).collect();
            let theirs = names.windows(2).filter(|it| it == &[Some("heavy"), Some("main")]).count();
            assert_eq!(theirs, ours, "{perf:?} {target}");
        }
    }
}

/// sysfs describes two kinds of core whose PMU is the software one, where code 0 is `cpu-clock`.
#[test]
#[ignore = "needs root and two CPUs"]
fn a_raw_event_is_opened_on_each_kind_of_core() {
    let lab = with_shares("");
    let affinity = shell(&lab, "taskset -cp $$").success();
    let first: u32 = affinity.split([' ', '-', ',', '\n']).find_map(|it| it.parse().ok()).unwrap();
    for (pmu, cpus) in
        [("cpu_core", format!("0-{first}")), ("cpu_atom", format!("{}-8191", first + 1))]
    {
        lab.write(&format!("pmus/{pmu}/type"), "1\n");
        lab.write(&format!("pmus/{pmu}/cpus"), cpus);
    }
    fs::write(
        lab.path("both"),
        format!("taskset -c {first} ./shares 1; taskset -c {} ./shares 1", first + 1),
    )
    .unwrap();
    let record = "$kernray record -e r0:u sh both";
    after_mounting(&lab, "--bind pmus /sys/bus/event_source/devices", record).success();
    let report = Report::parse(&lab.output("report --format json --sort cpu"));
    let events = report.json["events"].as_array().unwrap();
    assert_eq!([&events[0]["name"], &events[1]["name"]], ["cpu_atom/r0/u", "cpu_core/r0/u"]);
    for (event, is_big) in events.iter().zip([false, true]) {
        let rows = event["rows"].as_array().unwrap();
        assert!(!rows.is_empty());
        assert!(rows.iter().all(|row| (row["cpu"] == first) == is_big), "{event}");
    }
}
