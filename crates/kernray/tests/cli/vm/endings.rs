//! However a run ends, its samples can be read, and no guest is left stopped or left behind.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use serde_json::{Value, json};

use super::VM;
use crate::support::*;

const BOARD: Board = Board::RISCV64;
const ATTACH: &str = "vm --gdb stub --symbols-from kernel.elf";

/// QEMU's machine protocol, by which a test sees the guest without the stub.
struct Monitor(BufReader<UnixStream>);

impl Monitor {
    const OPTIONS: &str = "-qmp unix:monitor,server=on,wait=off -pidfile pid";

    fn of(lab: &Lab) -> Self {
        let socket = wait_for("QEMU's monitor", || UnixStream::connect(lab.path("monitor")).ok());
        let mut monitor = Self(BufReader::new(socket));
        monitor.run("qmp_capabilities");
        monitor
    }

    fn run(&mut self, command: &str) -> Value {
        writeln!(self.0.get_mut(), "{}", json!({"execute": command})).unwrap();
        let mut lines = (&mut self.0).lines().map(|it| it.unwrap().parse::<Value>().unwrap());
        lines.find_map(|line| line.get("return").cloned()).unwrap()
    }

    fn status(&mut self) -> Value {
        self.run("query-status")["status"].clone()
    }
}

/// An endless guest that kernray did not start.
fn running_guest() -> (Lab, Running, Monitor) {
    let lab = BOARD.lab("endless");
    let options = format!("{} -gdb unix:stub,server=on,wait=off", Monitor::OPTIONS);
    let command = BOARD.qemu().replacen(BOARD.program, &options, 1);
    let qemu = Running::start(&lab, "qemu", &mut lab.command(BOARD.program, &command));
    let monitor = Monitor::of(&lab);
    (lab, qemu, monitor)
}

/// Starts kernray, and returns once it has recorded some of the guest's work.
fn sampling(lab: &Lab, mut kernray: Command) -> Running {
    std::fs::remove_file(lab.path("profile.kray")).ok();
    let running = Running::start(lab, "kernray", &mut kernray);
    wait_for("samples", || {
        lab.run("export --format folded").stdout.contains(";work;").then_some(())
    });
    running
}

fn launched() -> (Lab, Running, Monitor) {
    let lab = BOARD.lab("endless");
    let kernray =
        sampling(&lab, lab.kernray(&format!("{VM} -- {} {}", BOARD.qemu(), Monitor::OPTIONS)));
    let monitor = Monitor::of(&lab);
    (lab, kernray, monitor)
}

#[track_caller]
fn assert_readable(lab: &Lab) {
    assert!(Stacks::of(lab, "").through("_start;kernel_main;work") > 0);
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn a_guest_that_we_attached_to_runs_on_after_every_signal() {
    let (lab, _qemu, mut monitor) = running_guest();
    for signal in ["INT", "TERM", "HUP", "QUIT"] {
        let kernray = sampling(&lab, lab.kernray(ATTACH));
        kernray.signal(signal);
        kernray.finish().success();
        assert_eq!(monitor.status(), "running", "{signal}");
        assert_readable(&lab);
    }
    lab.output(&format!("{ATTACH} --duration 2"));
    assert_eq!(monitor.status(), "running");

    let full = lab.run(&format!("{ATTACH} -o /dev/full"));
    assert_eq!((full.status, monitor.status()), (Some(1), "running".into()));
    assert_line(&full.stderr, &["cannot write", "No space"]);
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs QEMU, clang and lld"]
fn a_guest_that_top_watched_runs_on() {
    let (lab, _qemu, mut monitor) = running_guest();
    let top = Running::start(
        &lab,
        "top",
        &mut lab.kernray("top -d 0.2 --gdb stub --symbols-from kernel.elf"),
    );
    wait_for("a table", || std::fs::read_to_string(lab.path("top.out")).ok()?.find("] work"));
    top.signal("INT");
    top.finish().success();
    assert_eq!(monitor.status(), "running");
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn a_qemu_that_stalls_is_given_up_and_runs_on_when_it_wakes() {
    let (lab, qemu, mut monitor) = running_guest();
    let kernray = sampling(&lab, lab.kernray(ATTACH));
    qemu.signal("STOP");
    assert_line(&kernray.finish().stderr, &["did not answer"]);
    assert_readable(&lab);
    qemu.signal("CONT");
    // The monitor takes turns with the stub, which has the abandoned requests still to read.
    (0..100).for_each(|_| drop(monitor.status()));
    assert_eq!(monitor.status(), "running");
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn a_guest_that_is_paused_at_the_monitor_stays_paused() {
    let (lab, kernray, mut monitor) = launched();
    // A pause that falls into one of kernray's own is lost.
    wait_for("the pause", || {
        monitor.run("stop");
        kernray.stderr().contains("is paused").then_some(())
    });
    let samples = || lab.report("").samples();
    let before = samples();
    assert_eq!(monitor.status(), "paused");
    monitor.run("cont");
    wait_for("more samples", || (samples() > before + 20).then_some(()));
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn qemu_ends_with_kernray_and_the_samples_remain() {
    for (signal, status) in [("INT", Some(0)), ("KILL", None)] {
        let (lab, kernray, monitor) = launched();
        kernray.signal(signal);
        assert_eq!(kernray.finish().status, status);
        wait_for("QEMU's end", || (!lab.path("pid").exists()).then_some(()));
        drop(monitor);
        assert_readable(&lab);
    }
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs QEMU, clang and lld"]
fn qemu_ends_with_kernray_behind_a_wrapper_script() {
    for signal in ["TERM", "KILL"] {
        let lab = BOARD.lab("endless").with("wrapper", "\"$@\"; echo QEMU has ended");
        let command = format!("{VM} -- sh wrapper {} -pidfile pid", BOARD.qemu());
        let kernray = sampling(&lab, lab.kernray(&command));
        assert!(lab.path("pid").exists());
        kernray.signal(signal);
        kernray.finish();
        wait_for("QEMU's end", || (!lab.path("pid").exists()).then_some(()));
    }
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn a_qemu_that_fails_to_start_displaces_no_recording() {
    let lab = BOARD.lab("endless").with("profile.kray", "earlier");
    let lab = lab.with("profile.kray.old", "earliest");
    for method in ["gdb", "plugin"] {
        let command = format!("vm --method {method} -- {} -device no-such-thing", BOARD.qemu());
        assert_eq!(lab.run(&command).status, Some(1));
        assert_eq!(std::fs::read(lab.path("profile.kray")).unwrap(), b"earlier");
        assert_eq!(std::fs::read(lab.path("profile.kray.old")).unwrap(), b"earliest");
    }
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn the_samples_outlive_qemu() {
    let (lab, kernray, _monitor) = launched();
    send("KILL", std::fs::read_to_string(lab.path("pid")).unwrap().trim());
    let outcome = kernray.finish();
    assert_line(&outcome.stderr, &["QEMU ended", "SIGKILL"]);
    outcome.success();
    assert_readable(&lab);
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn a_panic_is_told_at_once_and_again_by_the_report() {
    let lab = Board::X86_64.lab("panic");
    let mut command = lab.kernray(&format!("{VM} -- {}", Board::X86_64.qemu()));
    let kernray = Running::start(&lab, "kernray", &mut command);
    wait_for("the halt", || kernray.stderr().contains("halted with interrupts off").then_some(()));
    let told = ["panicked", "panic < mount_root < kernel_main"];
    assert_line(&kernray.stderr(), &told);
    kernray.signal("INT");
    kernray.finish().success();
    assert_line(&lab.run("report --stdio").stderr, &told);
}
