//! Which file names which samples, during the run and long after it.

use std::fs;

use super::stacks::{HEAVY, assert_mixed};
use super::{PLENTY, VM, profile};
use crate::support::*;

/// Flattens `kernel.elf` into `boot.img`, and returns the command that boots that.
fn flatten(lab: &Lab) -> String {
    Outcome::of(&mut lab.command("llvm-objcopy", "-O binary kernel.elf boot.img")).success();
    Board::RISCV64.qemu().replace("kernel.elf", "boot.img")
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn two_programs_at_one_address_are_told_apart_and_outlive_their_files() {
    let lab = Board::X86_64.lab("cfi");
    for name in ["ping", "pong"] {
        let program = built(&format!("{name}.bin")).with_extension("elf");
        lab.write(&format!("programs/{name}.elf"), fs::read(program).unwrap());
    }
    let command = format!("{VM} --symbols-from programs -- {}", Board::X86_64.qemu());
    let interrupted = "ping.elf;_start;main;ping;interrupt_entry;timer_interrupt";
    let stacks =
        profile(&lab, &command, |it| it.ending_in("ping") >= PLENTY && it.through(interrupted) > 0);
    let [ping, pong] =
        ["ping", "pong"].map(|it| stacks.ending_in(&format!("{it}.elf;_start;main;{it}")));
    assert_share(ping, ping + pong, 2.0 / 3.0);
    let before = lab.report("").counts("mode,dso,sym");
    let rows = ["user ping.elf ping", "user pong.elf pong", "kernel kernel.elf spin"];
    assert!(rows.iter().all(|&row| before.contains_key(row)), "{before:#?}");
    assert!(before.keys().any(|row| row.starts_with("firmware")), "{before:#?}");

    lab.write("kernel.elf", fs::read(built("x86_64-leaf.elf")).unwrap());
    fs::remove_dir_all(lab.path("programs")).unwrap();
    assert_eq!(lab.report("").counts("mode,dso,sym"), before);
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn a_program_that_was_not_given_does_not_get_the_name_of_its_like() {
    let program = fs::read(built("ping.bin").with_extension("elf")).unwrap();
    let lab = Board::X86_64.lab("cfi").with("ping.elf", program);
    let command = format!("{VM} --symbols-from ping.elf -- {}", Board::X86_64.qemu());
    let stacks = profile(&lab, &command, |it| it.ending_in("ping") >= PLENTY);
    let in_a_space = |stack: &&String| stack.starts_with(";space-") && !stack.contains("interrupt");
    let unnamed: u64 = stacks.0.keys().filter(in_a_space).map(|stack| stacks.0[stack]).sum();
    assert_share(stacks.ending_in("ping"), stacks.ending_in("ping") + unnamed, 2.0 / 3.0);
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn a_kernel_is_found_away_from_where_its_file_puts_it() {
    let lab = Board::RISCV64.lab("fp");
    let qemu = flatten(&lab);
    // The same code, linked for a higher half.
    let mut make = lab.command("make", "base.riscv64=0xffffffff80200000 -C");
    make.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../guests"));
    make.arg(format!("OUT={}", lab.path("high").display())).arg(lab.path("high/riscv64-fp.elf"));
    Outcome::of(&mut make).success();
    assert_mixed(&lab, &format!("{VM} --symbols-from high/riscv64-fp.elf -- {qemu}"));
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn the_symbols_of_another_build_are_refused_and_the_right_ones_can_come_later() {
    let lab =
        Board::RISCV64.lab("cfi").with("stale.elf", fs::read(built("riscv64-leaf.elf")).unwrap());
    let qemu = flatten(&lab);
    let outcome = lab.run(&format!("{VM} -F 2000 --symbols-from stale.elf -- {qemu}"));
    assert_line(&outcome.stderr, &["stale.elf", "build"]);
    assert_eq!(Stacks::of(&lab, "").through("scramble"), 0);

    lab.output(&format!("{VM} -F 2000 -- {qemu}"));
    let stacks = Stacks::of(&lab, "--symbols-from kernel.elf");
    let whole = stacks.ending_in(&format!("_start;kernel_main;work;{HEAVY}"));
    assert!(whole > 0 && whole == stacks.ending_in(HEAVY), "{stacks:#?}");
}
