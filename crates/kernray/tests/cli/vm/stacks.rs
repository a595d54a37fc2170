//! Shares and stacks on each architecture, against what the guests' sources say that they are.

use std::thread;
use std::time::Duration;

use super::VM;
use crate::support::*;

pub const HEAVY: &str = "heavy;spin";
const DESCENT: &str = "descend;descend;descend;descend;descend;descend";
pub const LONG_TICK: &str = "timer_interrupt;tick;long_tick;spin";

/// Runs the GDB method once, at a rate that gives even a fast host samples in every part of a guest.
#[track_caller]
pub fn profile(lab: &Lab, arguments: &str) -> Stacks {
    lab.output(&format!("{VM} -F 2000 {arguments}"));
    Stacks::of(lab, "")
}

/// Samples a guest that never ends, until there are so many samples anywhere in its kernel.
#[track_caller]
pub fn profile_endless(lab: &Lab, arguments: &str, samples: u64) -> Stacks {
    let mut command = lab.kernray(&format!("{VM} -F 2000 {arguments}"));
    let kernray = Running::start(lab, "kernray", &mut command);
    wait_for("the samples", || {
        thread::sleep(Duration::from_millis(samples / 20));
        let report =
            Some(lab.run("report --format json --sort mode")).filter(|it| it.status == Some(0))?;
        (*Report::parse(&report.stdout).counts("mode").get("kernel")? >= samples).then_some(())
    });
    kernray.signal("INT");
    kernray.finish().success();
    Stacks::of(lab, "")
}

/// The samples of `guests/mixed.c` in `spin` under `heavy`, `light` and `descend`. Every other
/// sample in `spin` must have one of its other callers.
#[track_caller]
fn work(stacks: &Stacks) -> [u64; 3] {
    let under = |callers| stacks.ending_in(&format!("_start;kernel_main;work;{callers};spin"));
    let parts = ["heavy", "light", DESCENT].map(under);
    let others = ["timer_interrupt;tick;spin", LONG_TICK, "_start;second_cpu_main;spin"];
    let known: u64 = others.map(|frames| stacks.ending_in(frames)).iter().chain(&parts).sum();
    assert!(!parts.contains(&0) && known == stacks.ending_in("spin"), "{stacks:#?}");
    parts
}

#[track_caller]
pub fn assert_work_shares(stacks: &Stacks) {
    let parts = work(stacks);
    for (part, share) in parts.into_iter().zip([0.6, 0.3, 0.1]) {
        assert_share(part, parts.iter().sum(), share);
    }
}

/// Checks the stacks of a whole run of `guests/mixed.c`.
#[track_caller]
pub fn assert_mixed(stacks: &Stacks) {
    work(stacks);
    // Every sample of the long tick leads through the interrupt. A Cortex-M has no entry code.
    let whole = ["interrupt_entry;", ""].map(|entry| {
        stacks.ending_in(&format!("_start;kernel_main;await_long_tick;{entry}{LONG_TICK}"))
    });
    // A stack ends at a program, for which there is no file here.
    let has_programs = stacks.count(|stack| stack.starts_with(";space-")) > 0;
    let in_kernel = |stack: &str| !has_programs || stack.contains(";kernel_main;");
    let all = stacks.count(|it| in_kernel(it) && it.ends_with(";long_tick;spin;"));
    assert!(all >= 10 && whole.contains(&all), "{stacks:#?}");

    // The other ticks come anywhere.
    let is_cut = |stack: &str| stack.contains(";tick;") && !stack.contains(";_start;");
    assert_eq!(stacks.count(|it| in_kernel(it) && is_cut(it)), 0, "{stacks:#?}");
}

#[track_caller]
fn mixed(board: Board, variant: &str) {
    let stacks = profile(&board.lab(variant), &format!("-- {}", board.qemu()));
    assert_mixed(&stacks);
    assert!(stacks.ending_in("kernel_main;rest;wait_for_interrupt;[idle]") > 0, "{stacks:#?}");
}

/// With one instruction in each of the emulator's blocks, a sample can fall on any of them.
#[track_caller]
fn half_built_frames(board: Board, variant: &str) {
    const WHOLE: &str = "_start;kernel_main;outer;middle;inner";
    let lab = board.lab(variant);
    let help = Outcome::of(&mut lab.command(board.program, "-help")).success();
    let qemu = match help.contains("one-insn-per-tb") {
        true => board.qemu().replace("tcg", "tcg,one-insn-per-tb=on"),
        false => board.qemu() + " -singlestep",
    };
    let stacks = profile_endless(&lab, &format!("-- {qemu}"), 600);
    for function in ["outer", "middle", "inner"] {
        let (callers, _) = WHOLE.split_once(function).unwrap();
        let right = stacks.ending_in(&format!("{callers}{function}"));
        assert!(right > 0 && right == stacks.ending_in(function), "{stacks:#?}");
    }
}

macro_rules! on_boards {
    ($($test:ident: $check:ident($board:ident, $variant:literal),)*) => {$(
        #[test]
        #[ignore = "needs QEMU, clang and lld"]
        fn $test() {
            $check(Board::$board, $variant);
        }
    )*};
}

on_boards! {
    x86_64_by_call_frame_information: mixed(X86_64, "cfi"),
    x86_64_by_frame_pointers: mixed(X86_64, "fp"),
    x86_64_in_prologues: half_built_frames(X86_64, "nested"),
    i386_by_call_frame_information: mixed(I386, "cfi"),
    i386_by_frame_pointers: mixed(I386, "fp"),
    i386_in_prologues: half_built_frames(I386, "nested"),
    arm64_by_call_frame_information: mixed(ARM64, "cfi"),
    arm64_by_frame_pointers: mixed(ARM64, "fp"),
    arm64_in_prologues: half_built_frames(ARM64, "nested"),
    arm_by_call_frame_information: mixed(ARM, "cfi"),
    arm_by_frame_pointers: mixed(ARM, "fp"),
    arm_by_exception_index: mixed(ARM, "exidx"),
    arm_in_prologues: half_built_frames(ARM, "nested"),
    cortex_m_by_call_frame_information: mixed(CORTEX_M, "cfi"),
    cortex_m_by_frame_pointers: mixed(CORTEX_M, "fp"),
    cortex_m_by_exception_index: mixed(CORTEX_M, "exidx"),
    cortex_m_in_prologues: half_built_frames(CORTEX_M, "nested"),
    riscv64_by_call_frame_information: mixed(RISCV64, "cfi"),
    riscv64_by_frame_pointers: mixed(RISCV64, "fp"),
    riscv64_in_prologues: half_built_frames(RISCV64, "nested"),
}

/// This takes 1.6² times the 3,600 samples that `assert_share` assumes; see `assert_correlated_share`.
#[test]
#[ignore = "needs QEMU, clang and lld"]
fn shares_of_time_are_right() {
    let (lab, qemu) = (Board::RISCV64.lab("endless"), Board::RISCV64.qemu());
    assert_work_shares(&profile_endless(&lab, &format!("-- {qemu}"), 10_000));
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn each_of_two_cpus_has_its_own_stacks() {
    let lab = Board::RISCV64.lab("endless");
    let qemu = Board::RISCV64.qemu();
    work(&profile_endless(&lab, &format!("-- {qemu} -smp 2"), 2000));
    let [first, second] = ["--cpu 0", "--cpu 1"].map(|cpu| Stacks::of(&lab, cpu));
    assert_eq!(first.0.values().sum::<u64>(), second.0.values().sum::<u64>());
    assert_eq!((first.through("second_cpu_main"), second.through("kernel_main")), (0, 0));
    assert!(second.through("second_cpu_main;spin") > 0 && second.through("[idle]") == 0);
}

#[test]
#[ignore = "needs the newest QEMU, clang and lld"]
fn the_newest_qemu_gives_the_same_stacks() {
    assert_mixed(&profile(&Board::ARM64.lab("cfi"), &format!("-- {}", Board::ARM64.newest_qemu())));
}

#[test]
#[ignore = "needs QEMU 10, clang and lld"]
fn a_32_bit_kernel_on_a_64_bit_machine_of_qemu_10() {
    let board = Board { program: Board::X86_64.program, ..Board::I386 };
    assert_mixed(&profile(&board.lab("cfi"), &format!("-- {}", board.qemu_10())));
}
