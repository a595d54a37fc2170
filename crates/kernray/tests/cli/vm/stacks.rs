//! Shares and stacks on each architecture, against what the guests' sources say that they are.

use super::{PLENTY, VM, profile};
use crate::support::*;

pub const HEAVY: &str = "heavy;spin";
const DESCENT: &str = "descend;descend;descend;descend;descend;descend";

/// Checks that a `vm` command finds what `guests/mixed.c` promises.
#[track_caller]
pub fn assert_mixed(lab: &Lab, command: &str) -> Stacks {
    // An interrupt in `work` all but always comes in `spin`, which has no frame of its own.
    let is_interrupted_spin = |stack: &String| {
        stack
            .split_once(";tick;")
            .is_some_and(|(it, _)| it.contains(";work;") && it.contains(";spin;"))
    };
    let stacks = profile(lab, command, |it| {
        it.ending_in(HEAVY) >= PLENTY && it.0.keys().any(is_interrupted_spin)
    });
    let own = |callers: &str| stacks.ending_in(&format!("_start;kernel_main;work;{callers};spin"));
    let (heavy, light, deep) = (own("heavy"), own("light"), own(DESCENT));
    for (part, share) in [(heavy, 0.6), (light, 0.3), (deep, 0.1)] {
        assert_share(part, heavy + light + deep, share);
    }
    let in_tick = stacks.ending_in("timer_interrupt;tick;spin");
    let elsewhere = stacks.ending_in("_start;second_cpu_main;spin");
    assert_eq!(stacks.ending_in("spin"), heavy + light + deep + in_tick + elsewhere, "{stacks:#?}");

    // A stack leads from the timer's handler into what it interrupted, and on to the start.
    // Or it ends at a program, for which there is no file here.
    let has_programs = stacks.0.keys().any(|stack| stack.starts_with(";space-"));
    let is_in_program = |stack: &str| has_programs && !stack.contains(";kernel_main;");
    let mut handled = stacks.0.keys().filter(|it| it.contains(";tick;") && !is_in_program(it));
    assert!(handled.all(|stack| stack.contains(";_start;")), "{stacks:#?}");
    stacks
}

#[track_caller]
fn mixed(board: Board, variant: &str) {
    let stacks = assert_mixed(&board.lab(variant), &format!("{VM} -- {}", board.qemu()));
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
    let command = format!("{VM} -F 2000 -- {qemu}");
    let stacks = profile(&lab, &command, |it| it.ending_in("middle") >= PLENTY);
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
    riscv64_by_frame_pointers: mixed(RISCV64, "fp"),
    riscv64_in_prologues: half_built_frames(RISCV64, "nested"),
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn riscv64_by_call_frame_information_on_each_of_two_cpus() {
    let lab = Board::RISCV64.lab("endless");
    let qemu = Board::RISCV64.qemu();
    assert_mixed(&lab, &format!("{VM} --duration 3 -- {qemu} -smp 2"));
    let [first, second] = ["--cpu 0", "--cpu 1"].map(|cpu| Stacks::of(&lab, cpu));
    assert_eq!(first.0.values().sum::<u64>(), second.0.values().sum::<u64>());
    assert_eq!((first.through("second_cpu_main"), second.through("kernel_main")), (0, 0));
    assert!(second.through("second_cpu_main;spin") > 0 && second.through("[idle]") == 0);
}

#[test]
#[ignore = "needs QEMU 10, clang and lld"]
fn a_32_bit_kernel_on_a_64_bit_machine_of_qemu_10() {
    let board = Board { program: Board::X86_64.program, ..Board::I386 };
    assert_mixed(&board.lab("cfi"), &format!("{VM} -- {}", board.qemu_10()));
}
