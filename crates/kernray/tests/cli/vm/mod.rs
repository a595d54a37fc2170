//! `kernray vm` with the GDB method: real QEMU on the kernels in `guests/`, and stubs that misbehave.

mod callers;
mod endings;
mod files;
mod firmware;
mod gdbstub_crate;
mod linux;
mod machines;
mod openocd;
mod programs;
mod slow;
pub mod stacks;
mod stubs;
mod tasks;

use crate::support::*;

const VM: &str = "vm --method gdb";

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn the_console_is_passed_on_and_a_summary_follows() {
    let lab = Board::RISCV64.lab("cfi").with("profile.kray", "the run before");
    let outcome = lab.run(&format!("{VM} -- {}", Board::RISCV64.qemu()));
    assert_line(&outcome.stderr, &["QEMU ended", "status: 0"]);
    assert_line(&outcome.stderr, &["wrote", "profile.kray"]);
    assert_line(&outcome.stderr, &["%", "kernel.elf", "spin"]);
    assert_line(&outcome.stderr, &["%", " idle ", "[idle]"]);
    assert_eq!(outcome.success(), "guest: working\nguest: done\n");
    assert_eq!(std::fs::read(lab.path("profile.kray.old")).unwrap(), b"the run before");

    let report = lab.report("");
    assert_eq!(report.json["events"][0]["unit"], "nanoseconds");
    assert!(report.fix("block-bias").contains("--method plugin"));
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn a_rate_that_is_out_of_reach_is_told_then_and_later() {
    let lab = Board::RISCV64.lab("endless");
    let qemu = Board::RISCV64.qemu();
    let outcome = lab.run(&format!("{VM} -F 100000 --duration 3 -- {qemu}"));
    let told = ["of 100000 samples a second", "times are too short", "lower -F"];
    assert_line(&outcome.stderr, &told);
    assert_line(&lab.output("explain"), &told);
}

#[test]
fn a_command_line_that_cannot_work_says_what_to_do_and_costs_no_recording() {
    let lab = Lab::empty().with("profile.kray", "the run before").with("notes.txt", "no symbols");
    for (arguments, status, advice) in [
        ("", 2, "after `--`"),
        ("-- make qemu", 2, "QEMU's own command line"),
        ("-- qemu-system-absent", 2, "install QEMU"),
        ("-- true -s", 2, "leave out -s"),
        ("-- false", 1, "ended before the guest began"),
        ("--gdb absent.socket", 2, "no such socket"),
        ("--symbols-from notes.txt -- true", 2, "notes.txt"),
        ("--duration 0 -- true", 2, "above 0"),
        ("-o absent/profile.kray -- true", 1, "cannot write"),
    ] {
        let outcome = lab.run(&format!("{VM} {arguments}"));
        assert_eq!(outcome.status, Some(status), "{arguments}: {}", outcome.stderr);
        assert_line(&outcome.stderr, &[advice]);
    }
    assert_eq!(std::fs::read(lab.path("profile.kray")).unwrap(), b"the run before");
}
