//! Tasks of kernels other than Linux: `--task`, and the kernels that need none.

use super::VM;
use super::stacks::profile_endless;
use crate::support::*;

const SHARES: [(&str, f64); 3] = [("render", 0.6), ("network", 0.3), ("logger", 0.1)];

/// Each task has a first function of its own, so a stack shows whose it is.
#[track_caller]
fn assert_tasks(lab: &Lab, comm_of: impl Fn(&str) -> String, assert_share: fn(u64, u64, f64)) {
    let stacks = Stacks::of(lab, "");
    for (task, share) in SHARES {
        let working = format!(";run_task;{task}_main;work;spin;");
        let is_its = |stack: &str| stack.starts_with(&format!(";{};", comm_of(task)));
        assert_eq!(stacks.count(|it| it.ends_with(&working) && !is_its(it)), 0, "{stacks:#?}");
        assert_share(stacks.count(|it| it.ends_with(&working)), stacks.ending_in("spin"), share);
    }
}

#[test]
#[ignore = "needs QEMU 10, clang and lld"]
fn an_expression_splits_a_kernel_by_its_tasks() {
    for board in [Board::X86_64, Board::ARM64, Board::RISCV64] {
        let lab = board.lab("tasks");
        lab.output(&format!(
            "vm --method plugin -F 5000 --task current->name -- {}",
            board.qemu_10()
        ));
        assert_tasks(&lab, str::to_string, assert_share);
    }
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn a_number_becomes_the_thread_id() {
    let (board, expression) = (Board::X86_64, "(*(current+$cpu)).id");
    let lab = board.lab("busy");
    profile_endless(&lab, &format!("--task {expression} -- {}", board.qemu()), 1000);
    let ids = [("render", 10), ("network", 20), ("logger", 30)];
    let id = |task: &str| ids.iter().find(|it| it.0 == task).unwrap().1;
    assert_tasks(&lab, |task| format!("task-{}", id(task)), assert_correlated_share);
    let report = lab.report("--sort comm,tid");
    for (_, id) in ids {
        assert!(report.rows().any(|row| row["comm"] == format!("task-{id}") && row["tid"] == id));
    }
}

#[test]
#[ignore = "needs QEMU 10, clang and lld"]
fn the_variables_of_freertos_and_zephyr_are_recognised() {
    for variant in ["freertos", "zephyr"] {
        let lab = Board::RISCV64.lab(variant);
        lab.output(&format!("vm --method plugin -F 5000 -- {}", Board::RISCV64.qemu_10()));
        assert_tasks(&lab, str::to_string, assert_share);
    }
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn an_expression_that_is_wrong_or_never_has_a_value_is_told() {
    let (lab, qemu) = (Board::RISCV64.lab("tasks"), Board::RISCV64.qemu());
    for (expression, advice) in [
        ("curent->name", "no variable `curent`"),
        ("current->nam", "but stack_pointer, main, id, rounds, name"),
        ("current.name", "use `->`"),
        ("*current", "choose one of"),
        ("tasks[$cpu.name", "no structure"),
        ("$eax", "general register of riscv64"),
    ] {
        let outcome = lab.run(&format!("{VM} --task {expression} -- {qemu}"));
        assert_eq!(outcome.status, Some(2), "{expression}: {}", outcome.stderr);
        assert_line(&outcome.stderr, &[advice]);
    }
    let without_dwarf = Board::RISCV64.lab("fp").run(&format!("{VM} --task ticks -- {qemu}"));
    assert_line(&without_dwarf.stderr, &["kernel.elf has no DWARF", "-g"]);

    let outcome = lab.run(&format!("{VM} --task tasks[3].name -- {qemu}"));
    assert_line(&outcome.stderr, &["no sample had a task"]);
}
