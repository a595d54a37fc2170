//! `record` on this machine. Only the tests' own processes are ever sampled here.

mod endings;
pub mod events;
mod habits;
pub mod machine;
mod programs;
mod slow;
mod waits;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Child;
use std::time::{Duration, Instant};

use crate::support::*;

const KERNRAY: &str = env!("CARGO_BIN_EXE_kernray");
const RECORD: &str = "record -e cpu-clock -F 997";

fn compile(lab: &Lab, compiler: &str, source: &str, options: &str) {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/record");
    let mut command = lab.command(compiler, &format!("-O1 -fno-inline {options}"));
    Outcome::of(command.arg(format!("{folder}/{source}"))).success();
}

fn with_shares(options: &str) -> Lab {
    let lab = Lab::empty();
    compile(&lab, "cc", "shares.c", &format!("-o shares {options}"));
    lab
}

fn shell(lab: &Lab, script: &str) -> Outcome {
    Outcome::of(lab.command("sh", "-c").arg(script).env("kernray", KERNRAY))
}

/// Runs a copy of kernray as an ordinary user, who is given the lab.
fn as_nobody(lab: &Lab, arguments: &str) -> Outcome {
    let setpriv = "setpriv --reuid=65534 --regid=65534 --clear-groups";
    shell(lab, &format!("cp $kernray kernray; chown 65534 . home; {setpriv} ./kernray {arguments}"))
}

#[track_caller]
fn assert_known_shares(report: &Report) {
    let (functions, modes) = (report.counts("sym"), report.counts("mode"));
    assert_share(functions["heavy"], report.samples(), 0.5);
    assert_share(functions["light"], report.samples(), 0.3);
    assert_share(modes["kernel"], report.samples(), 0.2);
}

/// The kernel's names must come from the recording, though this machine has the same ones.
#[track_caller]
fn assert_saved_names(lab: &Lab) {
    let report = lab.report("-v");
    let rows: Vec<_> = report.rows().filter(|row| row["dso"] == "[kernel.kallsyms]").collect();
    assert!(!rows.is_empty());
    for row in rows {
        assert!(row["sym"].is_string(), "{row}");
        assert_eq!(row["source"]["path"], "perf.data/kallsyms", "{row}");
    }
}

fn wait_until(mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !is_done() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Ends a process when its test does.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

/// Attaches to the workload, and sends the recorder a signal once it has written kernel samples.
fn record_until(signal: &str) -> (Lab, Option<i32>) {
    let lab = with_shares("");
    let workload = Running(lab.command("./shares", "600 ready").spawn().unwrap());
    wait_until(|| lab.path("ready").exists());
    let mut recorder = lab.kernray(&format!("{RECORD} -p {}", workload.0.id()));
    let mut recorder = Running(recorder.stderr(std::process::Stdio::null()).spawn().unwrap());
    wait_until(|| lab.run("report --format json --sort mode").stdout.contains("\"kernel\""));
    shell(&lab, &format!("kill -{signal} {}", recorder.0.id())).success();
    let status = recorder.0.wait().unwrap().code();
    (lab, status)
}

/// How many samples perf reads, of all and of `heavy`.
fn read_by(perf: &std::path::Path, lab: &Lab) -> (u64, u64) {
    let report = "report -i perf.data --stdio -q --no-children -g none -t ; -F sample,sym";
    let outcome = Outcome::of(&mut lab.command(perf, report));
    assert!(!outcome.stderr.to_lowercase().contains("warning"), "{}", outcome.stderr);
    let table = outcome.success();
    let rows = table.lines().filter_map(|line| line.split_once(';'));
    rows.fold((0, 0), |(all, heavy), (count, function)| {
        let count: u64 = count.trim().parse().unwrap();
        (all + count, heavy + if function.contains("[.] heavy") { count } else { 0 })
    })
}

fn perfs() -> [std::path::PathBuf; 2] {
    ["perf".into(), downloaded("perf-new/run/perf")]
}

#[test]
#[ignore = "needs the right to sample the kernel"]
fn a_command_shows_its_known_shares_with_the_kernels_symbols_inside() {
    let lab = with_shares("").with("perf.data", "earlier");
    let outcome = shell(&lab, "$kernray record -F 997 sh -c './shares 8; exit 7'");
    assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    assert_line(&outcome.stderr, &["command ended", "7"]);
    let report = lab.report("");
    assert_known_shares(&report);
    assert_saved_names(&lab);
    let has_counters = report.json["events"][0]["name"] == "cycles";
    assert_eq!(outcome.stderr.contains("[no-counters]"), !has_counters);
    assert_eq!(fs::read(lab.path("perf.data.old")).unwrap(), b"earlier");
    assert_eq!(fs::metadata(lab.path("perf.data")).unwrap().permissions().mode() & 0o777, 0o600);

    lab.output("bundle -o all.bundle");
    assert_eq!(lab.report("all.bundle").names(), report.names());
}

#[test]
#[ignore = "needs perf, the newest perf and the right to sample the kernel"]
fn old_and_new_perf_read_every_form() {
    let lab = with_shares("-fno-omit-frame-pointer");
    for options in ["", "-z -g -e faults", "-z --call-graph dwarf,512 -o -", "-e cs -o -"] {
        let redirect = if options.ends_with('-') { "> perf.data" } else { "" };
        shell(&lab, &format!("$kernray {RECORD} {options} ./shares 1 {redirect}")).success();
        let report = lab.report("");
        for perf in perfs() {
            let ours = (report.samples(), report.counts("sym")["heavy"]);
            assert_eq!(read_by(&perf, &lab), ours, "{perf:?} {options}");
        }
    }
}

#[test]
#[ignore = "needs the right to sample the kernel"]
fn stacks_come_from_frame_pointers_or_from_copies() {
    for (build, option) in [("-fno-", "-g"), ("-f", "--call-graph dwarf")] {
        let lab = with_shares(&format!("{build}omit-frame-pointer"));
        lab.output(&format!("{RECORD} {option} ./shares 2"));
        let stacks = Stacks::of(&lab, "");
        assert!(stacks.through("heavy") > 0);
        assert_eq!(stacks.through("main;heavy"), stacks.through("heavy"), "{stacks:?}");
        assert!(stacks.through("vfs_read") > 0, "{stacks:?}");
    }
}

#[test]
#[ignore = "needs the right to sample the kernel"]
fn modes_can_be_left_out() {
    let lab = with_shares("");
    for (options, mode) in [
        ("-e cpu-clock --all-kernel", "kernel"),
        ("-e cpu-clock --all-user", "user"),
        ("-e task-clock:k --host-only --no-idle", "kernel"),
    ] {
        lab.output(&format!("record {options} ./shares 1"));
        assert_eq!(lab.report("").counts("mode").into_keys().collect::<Vec<_>>(), [mode]);
    }
    // The kernel gives this event the host's samples all the same.
    let outcome = lab.run("kvm --guest record -e cpu-clock ./shares 1");
    assert_eq!(outcome.status, Some(1));
    assert_line(&outcome.stderr, &["no samples were taken for perf.data.guest", "no KVM guest"]);
}

#[test]
#[ignore = "needs the right to sample the kernel"]
fn a_period_is_kept_to() {
    let lab = with_shares("");
    lab.output("record -e task-clock -c 2000000 ./shares 3");
    let report = lab.report("");
    assert!(report.rows().all(|row| row["period"] == 2_000_000 * row["samples"].as_u64().unwrap()));
    assert!((100..200).contains(&report.samples()), "{}", report.samples());
}

#[test]
#[ignore = "needs the right to sample the kernel"]
fn a_running_process_is_followed_to_its_end() {
    let lab = with_shares("");
    let parent = "until [ -e perf.data ]; do sleep 0.05; done; ./shares 3";
    let waiting = Running(lab.command("sh", "-c").arg(parent).spawn().unwrap());
    lab.output(&format!("{RECORD} -p {}", waiting.0.id()));
    assert!(lab.report("").counts("comm,sym")["shares heavy"] > 100);
}

#[test]
#[ignore = "needs the right to sample the kernel"]
fn ctrl_c_leaves_a_finished_recording() {
    let (lab, status) = record_until("INT");
    assert_eq!(status, Some(0));
    assert!(lab.report("").notes().all(|note| note["code"] != "truncated"));
    assert!(lab.report("").counts("sym").keys().any(|name| name == "heavy" || name == "light"));
}

#[test]
#[ignore = "needs perf, the newest perf and the right to sample the kernel"]
fn a_killed_recording_has_its_symbols() {
    let (lab, _) = record_until("KILL");
    let report = lab.report("");
    assert_line(report.note("truncated")["message"].as_str().unwrap(), &["killed"]);
    assert_saved_names(&lab);
    perfs().iter().for_each(|perf| assert_eq!(read_by(perf, &lab).0, report.samples()));
}

#[test]
#[ignore = "needs the right to sample the kernel"]
fn a_recording_that_runs_out_of_room_has_its_symbols() {
    let lab = with_shares("");
    lab.output(&format!("{RECORD} ./shares 1"));
    let blocks = fs::metadata(lab.path("perf.data")).unwrap().len() / 512 + 40;
    let outcome = shell(&lab, &format!("ulimit -f {blocks}; $kernray {RECORD} ./shares 600"));
    assert_line(&outcome.stderr, &["cannot write perf.data", "can be read"]);
    outcome.success();
    let report = lab.report("");
    assert!(report.samples() > 300, "{}", report.samples());
    report.note("truncated");
    assert_saved_names(&lab);
}

#[test]
#[ignore = "needs the right to sample the kernel"]
fn lost_samples_are_counted() {
    let lab = with_shares("");
    let stalling = "sh -c 'kill -STOP $PPID; ./shares 4; kill -CONT $PPID'";
    let outcome = shell(&lab, &format!("$kernray {RECORD} -m 1 {stalling}; exit"));
    assert_line(&outcome.stderr, &["dropped", "[lost-samples]"]);
    let report = lab.report("");
    let all = report.samples() + report.note("lost-samples")["samples"].as_u64().unwrap();
    assert!((300..600).contains(&all), "{all}");
}

#[test]
#[ignore = "needs the right to sample the kernel"]
fn given_files_and_folders_are_saved() {
    for given in ["symbols/shares", "symbols"] {
        let lab = with_shares("-Wl,--build-id");
        shell(&lab, "mkdir symbols; cp shares symbols").success();
        lab.output(&format!("{RECORD} -N --symbols-from {given} ./shares 1"));
        shell(&lab, "rm -r symbols shares").success();
        assert!(lab.report("").counts("sym").contains_key("heavy"), "{given}");
    }
}

#[test]
fn a_containers_filter_is_named() {
    let lab = Lab::empty();
    compile(&lab, "cc", "contained.c", "-o contained");
    let outcome = shell(&lab, "./contained $kernray record true");
    assert_eq!(outcome.status, Some(1));
    assert_line(&outcome.stderr, &["seccomp", "--cap-add PERFMON"]);
}

#[test]
#[ignore = "needs the right to sample"]
fn a_wrong_command_line_leaves_the_earlier_recording_alone() {
    let lab = Lab::empty().with("perf.data", "earlier");
    for (arguments, words) in [
        ("-e cylces true", "no event `cylces`"),
        ("-e nopmu/event=1/ true", "no PMU"),
        ("-p 2147483647", "no process"),
        ("-C 60000 true", "no online CPU"),
        ("--call-graph lbr true", "fp, dwarf"),
        ("--symbols-from missing true", "no such file"),
        ("--all-user no-such-program", "no such program"),
    ] {
        let outcome = lab.run(&format!("record {arguments}"));
        assert_eq!(outcome.status, Some(2), "{arguments}: {}", outcome.stderr);
        assert_line(&outcome.stderr, &[words]);
    }
    assert_eq!(fs::read(lab.path("perf.data")).unwrap(), b"earlier");
    assert!(!lab.path("perf.data.old").exists());
}
