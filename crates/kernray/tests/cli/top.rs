//! `kernray top`, on a stream that the test writes, a real program and a real guest.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use crate::support::*;

/// Samples as text, in a function that `do_syscall` calls.
fn lines(function: &str, count: usize) -> String {
    format!("KRAY 0 {:x} {:x}\n", LINUX.inside(function), LINUX.inside("do_syscall")).repeat(count)
}

/// A number in the first row of a function, by its column.
fn number(table: &str, function: &str, column: usize) -> Option<f64> {
    let row = table.lines().find(|line| line.ends_with(&format!("] {function}")))?;
    row.trim_start_matches(['+', '-'])
        .split_whitespace()
        .nth(column)?
        .trim_end_matches('%')
        .parse()
        .ok()
}

fn last_table(text: &str) -> &str {
    text.trim_end().rsplit("Unnamed:").nth(1).unwrap_or_else(|| panic!("no table in {text:?}"))
}

#[test]
fn a_stream_that_ends_gives_the_table_of_the_report() {
    let log = lines("vfs_read", 30) + "a message\n" + &lines("schedule", 10);
    let lab = Lab::empty().with("log", log.trim_end()).with("vmlinux", LINUX.vmlinux().file());
    let top =
        |options| lab.output(&format!("top --listen log --symbols-from vmlinux -d 60 {options}"));
    let text = top("-n");
    assert_line(&text, &["75.00%", "30", "vfs_read"]);
    assert_eq!(
        text.trim_end(),
        lab.output("report log --symbols-from vmlinux -n -g none").trim_end()
    );

    let text = top("--no-children -E 1");
    assert!(text.contains("vfs_read") && !text.contains("schedule"), "{text}");
    let text = top("--symbols schedule");
    assert!(text.contains("schedule") && !text.contains("vfs_read"), "{text}");
    assert_eq!(lab.run("top --listen log --strict").status, Some(3));
}

#[test]
fn no_samples_and_wrong_usage_are_told_apart() {
    let lab = Lab::empty().with("log", "booting\n");
    let outcome = lab.run("top --listen log");
    assert_eq!(outcome.status, Some(1));
    assert_line(&outcome.stderr, &["no sample was taken", "the stream has ended"]);
    for options in [
        "missing",
        "log -e cycles",
        "log --gdb socket",
        "log -d 0",
        "log --vmlinux missing",
        "log true",
    ] {
        assert_eq!(lab.run(&format!("top --listen {options}")).status, Some(2), "{options}");
    }
}

#[test]
#[ignore = "needs tmux"]
fn old_samples_fade_while_what_the_user_chose_stays() {
    let lab = Lab::empty().with("vmlinux", LINUX.vmlinux().file());
    Outcome::of(&mut lab.command("mkfifo", "line")).success();
    let terminal = Terminal::running(
        &lab,
        "top --listen line --symbols-from vmlinux -n --no-children -d 0.05",
    );
    terminal.wait_for(&["Waiting for samples"]);
    let mut line = File::options().write(true).open(lab.path("line")).unwrap();
    // Each is short enough to arrive whole, and so in one refresh.
    let mut send = |function, count| line.write_all(lines(function, count).as_bytes()).unwrap();
    let wait_for_counts = |counts: [Option<f64>; 2]| {
        terminal.wait_until(&format!("{counts:?}"), |screen| {
            ["vfs_read", "schedule"].map(|function| number(screen, function, 1)) == counts
        })
    };

    send("vfs_read", 64);
    wait_for_counts([Some(64.0), None]);
    terminal.press("Enter").wait_for(&["└──", "100.00% do_syscall"]);
    // The file was read once, so the names to come do not need it.
    fs::remove_file(lab.path("vmlinux")).unwrap();
    send("schedule", 8);
    assert_line(&wait_for_counts([Some(56.0), Some(8.0)]), &["└──", "87.50% do_syscall"]);

    terminal.press("f").wait_for(&["frozen"]);
    send("schedule", 93);
    assert_line(&terminal.press("/ s Enter Escape").wait_for(&["56", "vfs_read"]), &["frozen"]);
    let screen = terminal.press("f").wait_for(&["100", "schedule"]);
    assert_line(&screen, &["└──", "32.89% do_syscall"]);
    wait_for_counts([Some(49.0), Some(100.0)]);

    terminal.press("z").wait_for(&["afresh"]);
    send("vfs_read", 3);
    wait_for_counts([Some(3.0), None]);
    drop(line);
    assert_line(&terminal.wait_for(&["the stream has ended"]), &["vfs_read"]);
    terminal.press("q").assert_ends_with(0);
}

/// `sh forever` runs `workload.c` again and again.
fn workload() -> Lab {
    let lab = Lab::empty().with("workload.c", include_str!("workload.c"));
    Outcome::of(&mut lab.command("cc", "-g -O0 -fno-omit-frame-pointer -o workload workload.c"))
        .success();
    lab.with("forever", "echo $$ >shell; while ./workload; do :; done")
}

#[test]
#[ignore = "needs perf_event_open"]
fn a_command_is_watched_until_it_ends() {
    let lab = workload();
    let top = |options: &str| {
        last_table(&lab.output(&format!("top -e cpu-clock -d 60 {options} ./workload"))).to_owned()
    };
    for stacks in ["-g", "--call-graph dwarf -F 500"] {
        let table = top(stacks);
        let total = |function| number(&table, function, 0).unwrap_or_else(|| panic!("{table}"));
        assert!(total("main") >= total("middle") && total("middle") >= total("heavy"), "{table}");
        assert!(total("heavy") > total("light") && total("main") > 50.0, "{table}");
    }
    let table = top("-K -E 1000");
    assert!(table.contains("[.] heavy") && !table.contains("[k]"), "{table}");
    assert!(!top("-U -E 1000").contains("[.]"));
    let table = top("--dsos workload -E 1000");
    assert!(
        table.contains("heavy") && !table.contains("libc") && !table.contains("[k]"),
        "{table}"
    );
}

#[test]
#[ignore = "needs perf_event_open"]
fn kvm_top_samples_the_host_only_if_asked() {
    let lab = workload();
    assert_line(&lab.output("kvm --host --guest top -e cpu-clock ./workload"), &["[.] heavy"]);
    let outcome = lab.run("kvm top -e cpu-clock ./workload");
    assert_eq!((outcome.status, &*outcome.stdout), (Some(1), ""));
    assert_line(&outcome.stderr, &["no sample was taken"]);
}

#[test]
#[ignore = "needs tmux and perf_event_open"]
fn a_live_function_is_annotated_and_the_command_ends_with_the_browser() {
    let lab = workload();
    let terminal = Terminal::running(&lab, "top -e cpu-clock -d 0.2 sh forever");
    terminal.press("/ heavy Enter").wait_for(&["[.] heavy"]);
    let screen = terminal.press("a").wait_for(&["heavy in workload", "of cpu-clock"]);
    assert_line(&screen, &["workload.c:14", "sink ^= i;"]);

    // The cursor's line is the one in reverse video, after the title.
    let shares: Vec<f64> = screen
        .lines()
        .filter(|line| line.contains(" +0x"))
        .filter_map(|line| line.split_once('%')?.0.trim().parse().ok())
        .collect();
    let hottest = format!("{:.2}%", shares.into_iter().fold(0.0, f64::max));
    terminal.press("Tab");
    let is_marked =
        |line: &str| line.contains("\x1b[7m") && line.contains(&hottest) && line.contains("+0x");
    wait_for("the cursor", || {
        terminal.tmux(&["capture-pane", "-ep"]).lines().any(is_marked).then_some(())
    });

    let shell =
        Path::new("/proc").join(fs::read_to_string(lab.path("shell")).unwrap().trim()).join("exe");
    assert!(shell.exists());
    terminal.signal("TERM");
    terminal.assert_ends_with(143);
    wait_for("the end of the command", || (!shell.exists()).then_some(()));
}

#[test]
#[ignore = "needs tmux and perf_event_open"]
fn a_running_process_is_watched_without_reading_its_files_again() {
    let lab = workload();
    let terminal = Terminal::new(&lab);
    terminal.enter("sh forever &");
    let shell = wait_for("the shell", || {
        fs::read_to_string(lab.path("shell")).ok()?.trim().parse::<u32>().ok()
    });
    terminal.start(&format!("top -e cpu-clock -d 0.1 -p {shell}"));
    terminal.wait_for(&["[.] light"]);

    // Whatever is read from a file is read through a descriptor, and these stay the same.
    let descriptors = || {
        let all = fs::read_dir(format!("/proc/{}/fd", terminal.pid())).unwrap().flatten();
        let is_program = |entry: &fs::DirEntry| {
            entry.path().read_link().is_ok_and(|to| to.ends_with("workload"))
        };
        all.filter(is_program).map(|entry| entry.file_name()).collect::<Vec<_>>()
    };
    let first = descriptors();
    assert_eq!(first.len(), 1);
    for _ in 0..3 {
        let before = terminal.wait_for(&["recent samples"]);
        terminal.wait_until("a refresh", |screen| screen != before);
        assert_eq!(descriptors(), first);
    }
    // With its program gone, the loop ends.
    fs::remove_file(lab.path("workload")).unwrap();
    terminal.wait_for(&["the processes have ended"]);
}

#[test]
#[ignore = "needs tmux, QEMU, clang and lld"]
fn a_guest_is_watched_from_outside() {
    let lab = Board::RISCV64.lab("endless");
    let qemu = Board::RISCV64.qemu();
    let terminal =
        Terminal::running(&lab, &format!("top -d 0.2 --vm --method gdb -- {qemu} -pidfile qemu"));
    terminal.wait_for(&["kernel.elf", "] heavy"]);
    let qemu = Path::new("/proc").join(fs::read_to_string(lab.path("qemu")).unwrap().trim());
    assert!(qemu.exists());
    terminal.press("q").assert_ends_with(0);
    assert!(!qemu.exists());
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn what_qemu_said_as_it_failed_is_passed_on() {
    let lab = Board::RISCV64.lab("endless");
    let outcome = lab.run(&format!("top --vm -- {} -device no-such-device", Board::RISCV64.qemu()));
    assert_eq!(outcome.status, Some(1));
    assert_line(&outcome.stderr, &["no-such-device", "not a valid device"]);
}
