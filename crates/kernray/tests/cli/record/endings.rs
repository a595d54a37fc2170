//! What a run leaves behind: the earlier recordings, and none of its processes.

use std::fs;

use super::{RECORD, shell, with_shares};
use crate::support::*;

fn read(lab: &Lab, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(lab.path(name)).unwrap()).into()
}

/// Starts kernray with a script as its command, and waits until that has made the file `ready`.
fn running(lab: &Lab, arguments: &str, script: &str) -> Running {
    fs::remove_file(lab.path("ready")).ok();
    let running = Running::start(lab, "kernray", lab.kernray(arguments).args(["sh", "-c", script]));
    wait_for("the command", || lab.path("ready").exists().then_some(()));
    running
}

/// Of the processes listed in the file `pids`.
fn survivors(lab: &Lab) -> usize {
    let stat = |pid| fs::read_to_string(format!("/proc/{pid}/stat")).ok();
    read(lab, "pids").lines().filter_map(stat).filter(|stat| !stat.contains(") Z ")).count()
}

#[test]
#[ignore = "needs the right to sample"]
fn a_recording_in_progress_is_never_replaced() {
    let lab = with_shares("").with("perf.data", "earlier").with("log", "KRAY 0 1234\n");
    let first = running(&lab, RECORD, "./shares 600 ready");
    for other in [&format!("{RECORD} touch ran"), "listen log", "export log --format folded"] {
        let outcome = lab.run(&other.replacen(' ', " -o perf.data ", 1));
        assert_eq!(outcome.status, Some(1), "{other}");
        assert_line(&outcome.stderr, &["perf.data", "another run is writing it", "-o"]);
    }
    assert!(!lab.path("ran").exists());
    first.signal("TERM");
    first.finish().success();
    assert!(lab.report("").counts("sym").contains_key("heavy"));
    assert_eq!(read(&lab, "perf.data.old"), "earlier");
}

#[test]
#[ignore = "needs the right to sample"]
fn a_run_with_no_sample_leaves_both_earlier_recordings_alone() {
    let lab = with_shares("").with("perf.data", "earlier").with("perf.data.old", "earliest");
    for (script, words) in [
        ("$kernray record -e cpu-clock -c 100000000000 true", "no samples were taken"),
        ("ulimit -f 1; $kernray record -e cpu-clock ./shares 1", "File too large"),
    ] {
        let outcome = shell(&lab, script);
        assert_eq!(outcome.status, Some(1), "{script}");
        assert_line(&outcome.stderr, &[words]);
        assert_eq!([read(&lab, "perf.data"), read(&lab, "perf.data.old")], ["earlier", "earliest"]);
        assert!(!shell(&lab, "ls -a").success().contains(".kernray-"));
    }
}

#[test]
#[ignore = "needs the right to sample"]
fn ignored_signals_stay_ignored_for_the_command_too() {
    let lab = with_shares("");
    let show = "grep SigIgn /proc/self/status";
    for ignoring in ["env", "env --ignore-signal=HUP,INT,PIPE,CHLD,XFSZ"] {
        let recorded = shell(&lab, &format!("{ignoring} $kernray record -e faults -c 1 {show}"));
        assert_eq!(recorded.success(), shell(&lab, &format!("{ignoring} {show}")).success());
    }
    let hanging_up = "sh -c 'kill -HUP $PPID; ./shares 3; exit 7'";
    let outcome = shell(&lab, &format!("trap '' HUP; $kernray {RECORD} {hanging_up}"));
    assert_line(&outcome.stderr, &["command ended", "7"]);
}

#[test]
#[ignore = "needs tmux"]
fn the_browser_ignores_them_too() {
    let lab = Lab::empty().with("log", "KRAY 0 1234\n");
    let terminal = Terminal::new(&lab);
    terminal.enter("trap '' HUP");
    terminal.start("report log");
    terminal.wait_for(&["? help"]);
    let status = fs::read_to_string(format!("/proc/{}/status", terminal.pid())).unwrap();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:\t")).unwrap();
    assert_eq!(u64::from_str_radix(ignored, 16).unwrap() & 1, 1);
    terminal.press("q").assert_ends_with(0);
}

#[test]
#[ignore = "needs the right to sample"]
fn grandchildren_and_orphans_end_with_us() {
    let lab = with_shares("");
    let family = "sleep 600 & echo $! > pids; (setsid sleep 600 & echo $! >> pids); \
                  ./shares 600 ready & echo $! >> pids; wait";
    for (arguments, signal) in [(RECORD, "TERM"), ("top -e cpu-clock", "INT")] {
        let kernray = running(&lab, arguments, family);
        assert_eq!(survivors(&lab), 3);
        kernray.signal(signal);
        kernray.finish();
        assert_eq!(survivors(&lab), 0, "{arguments}");
    }

    let kernray = running(&lab, RECORD, "./shares 6000 ready & echo $! > pids; wait");
    kernray.signal("KILL");
    kernray.finish();
    wait_for("the watchdog", || (survivors(&lab) == 0).then_some(()));
}

#[test]
#[ignore = "needs the right to sample"]
fn what_the_command_leaves_is_ended_and_what_our_shell_started_is_not() {
    let lab = with_shares("");
    let command = r#"sh -c 'trap "" TERM; sleep 600 & echo $! > pids; ./shares 1'"#;
    let script = format!("sleep 600 >&- 2>&- & echo $! > other; exec $kernray {RECORD} {command}");
    assert_line(&shell(&lab, &script).stderr, &["left running", "1"]);
    assert_eq!(survivors(&lab), 0);
    fs::rename(lab.path("other"), lab.path("pids")).unwrap();
    assert_eq!(survivors(&lab), 1);
    send("TERM", read(&lab, "pids").trim());
}

#[test]
#[ignore = "needs tmux and the right to sample"]
fn the_command_keeps_the_terminal() {
    let lab = with_shares("").with("ask", "echo name?; read name; ./shares 1; echo hello $name");
    let terminal = Terminal::new(&lab);
    terminal.start(&format!("{RECORD} sh ask"));
    terminal.wait_for(&["name?"]);
    terminal.enter("world");
    terminal.wait_for(&["hello world"]);
    terminal.assert_ends_with(0);
}

#[test]
#[ignore = "needs the right to sample"]
fn a_stalled_reader_does_not_make_us_deaf() {
    for arguments in [&format!("{RECORD} -o -"), "top -e cpu-clock -d 0.1"] {
        let lab = with_shares("");
        let (_unread, pipe) = full_pipe();
        let mut command = lab.kernray(&format!("{arguments} ./shares 6000 ready"));
        command.stdout(pipe.try_clone().unwrap()).stderr(pipe);
        let mut kernray = command.spawn().unwrap();
        wait_for("the command", || lab.path("ready").exists().then_some(()));
        send("TERM", &kernray.id().to_string());
        assert_eq!(wait_for("the end", || kernray.try_wait().unwrap()).code(), Some(1));
    }
}

#[test]
#[ignore = "needs root"]
fn under_sudo_it_says_who_can_read_the_output() {
    let lab = with_shares("");
    for (arguments, file) in [(&*format!("{RECORD} ./shares 1"), "perf.data"), ("bundle -o b", "b")]
    {
        assert!(!lab.run(arguments).stderr.contains("chown"));
        let outcome = Outcome::of(lab.kernray(arguments).env("SUDO_USER", "nobody"));
        assert_line(&outcome.stderr, &["only root can read", &format!("sudo chown nobody {file}")]);
    }
}

#[test]
#[ignore = "needs root"]
fn roots_recording_in_progress_is_safe_from_the_owner_of_the_folder() {
    let lab = with_shares("").with("log", "KRAY 0 1234\n");
    let first = running(&lab, RECORD, "./shares 600 ready");
    let outcome = super::as_nobody(&lab, "listen log -o perf.data");
    assert_line(&outcome.stderr, &["another run is writing it"]);
    first.signal("TERM");
    first.finish().success();
}
