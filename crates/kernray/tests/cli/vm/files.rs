//! Which file names which samples, during the run and long after it.

use std::fs;

use super::VM;
use super::stacks::{HEAVY, LONG_TICK, assert_mixed, profile};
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
    let stacks = profile(&lab, &format!("--symbols-from programs -- {}", Board::X86_64.qemu()));
    for name in ["ping", "pong"] {
        let whole = stacks.ending_in(&format!("{name}.elf;_start;main;{name}"));
        assert!(whole > 0 && whole == stacks.ending_in(name), "{stacks:#?}");
    }
    // The second long tick interrupts one of them, at any depth.
    let is_whole = |stack: &str, name| {
        let interrupted = stack.strip_suffix(&format!("interrupt_entry;{LONG_TICK};"));
        interrupted.is_some_and(|it| {
            it.contains(";_start;") && format!(";{name}.elf;_start;main;{name};").starts_with(it)
        })
    };
    let whole = stacks.count(|stack| is_whole(stack, "ping") || is_whole(stack, "pong"));
    let in_kernel = stacks.ending_in(&format!("await_long_tick;interrupt_entry;{LONG_TICK}"));
    assert!(whole >= 10 && whole + in_kernel == stacks.ending_in("long_tick;spin"), "{stacks:#?}");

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
fn a_kernel_is_found_away_from_where_its_file_puts_it() {
    let lab = Board::RISCV64.lab("fp");
    let qemu = flatten(&lab);
    // The same code, linked for a higher half.
    let mut make = lab.command("make", "base.riscv64=0xffffffff80200000 -C");
    make.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../guests"));
    make.arg(format!("OUT={}", lab.path("high").display())).arg(lab.path("high/riscv64-fp.elf"));
    Outcome::of(&mut make).success();
    assert_mixed(&profile(&lab, &format!("--symbols-from high/riscv64-fp.elf -- {qemu}")));
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn the_symbols_of_another_build_are_refused_and_the_right_ones_can_come_later() {
    let lab =
        Board::RISCV64.lab("cfi").with("stale.elf", fs::read(built("riscv64-leaf.elf")).unwrap());
    let qemu = flatten(&lab);
    let outcome = lab.run(&format!("{VM} -F 2000 --symbols-from stale.elf -- {qemu}"));
    assert_line(&outcome.stderr, &["stale.elf", "build"]);
    for options in ["", "--symbols-from stale.elf"] {
        let names = lab.report(options).counts("sym");
        assert!(names.keys().all(|name| name.starts_with(['(', '['])), "{options}: {names:?}");
    }

    lab.output(&format!("{VM} -F 2000 -- {qemu}"));
    let stacks = Stacks::of(&lab, "--symbols-from kernel.elf");
    let whole = stacks.ending_in(&format!("_start;kernel_main;work;{HEAVY}"));
    assert!(whole > 0 && whole == stacks.ending_in(HEAVY), "{stacks:#?}");
}
