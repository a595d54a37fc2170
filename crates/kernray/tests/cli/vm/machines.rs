//! Every other machine, by both methods, on `guests/steady.c`.

use std::thread;
use std::time::Duration;

use crate::support::*;

const PSERIES: &str = "-M pseries,x-vof=on,kernel-addr=0x10000000 -vga none";
const FLAT: [&str; 3] = ["heavy", "light", "rare"];
const STACKS: [&str; 3] = [
    "_start;kernel_main;work;heavy",
    "_start;kernel_main;work;light",
    "_start;kernel_main;work;descend;descend;descend;rare",
];

/// Samples until there are so many samples in the workload's three loops.
#[track_caller]
fn profile(board: Board, arguments: &str, samples: u64) -> (Stacks, String) {
    let lab = board.lab("steady");
    let kernray = Running::start(&lab, "kernray", &mut lab.kernray(&format!("vm {arguments}")));
    wait_for("the samples", || {
        thread::sleep(Duration::from_millis(250));
        let report = lab.run("report --format json --sort sym -S heavy,light,rare");
        let report = Some(report).filter(|it| it.status == Some(0))?;
        let rows = Report::parse(&report.stdout).counts("sym");
        (rows.values().sum::<u64>() >= samples).then_some(())
    });
    kernray.signal("INT");
    let outcome = kernray.finish();
    let stderr = outcome.stderr.clone();
    outcome.success();
    (Stacks::of(&lab, ""), stderr)
}

/// Every sample in the three loops has these frames, and their shares are the true ones.
#[track_caller]
fn assert_profile(stacks: &Stacks, frames: [&str; 3], assert: fn(u64, u64, f64)) {
    let parts = frames.map(|frames| stacks.ending_in(frames));
    assert_eq!(parts, FLAT.map(|name| stacks.ending_in(name)), "{stacks:#?}");
    for (part, share) in parts.into_iter().zip([0.6, 0.3, 0.1]) {
        assert(part, parts.iter().sum(), share);
    }
}

fn by_gdb(board: Board, qemu: &str) {
    let (stacks, _) = profile(board, &format!("--method gdb -F 2000 -- {qemu}"), 800);
    assert_profile(&stacks, STACKS, assert_correlated_share);
}

/// One sample in 20,000 instructions, so many in each round of the workload.
fn by_plugin(board: Board, qemu: &str, frames: [&str; 3]) {
    let (stacks, _) = profile(board, &format!("--method plugin -F 50000 -- {qemu}"), 3600);
    assert_profile(&stacks, frames, assert_share);
}

fn qemu_10(board: Board) -> String {
    format!("{}/{}", downloaded("qemu-10-others/run").display(), board.qemu())
}

/// Each with its QEMU, that one's options, and what the plugin gives under QEMU 10.
macro_rules! machines {
    ($($name:ident: $qemu:literal, $options:expr, $frames:ident;)*) => {$(
        mod $name {
            use super::*;

            const BOARD: Board =
                Board::new(stringify!($name), concat!("qemu-system-", $qemu), $options);

            #[test]
            #[ignore = "needs QEMU, clang-19 and lld-19"]
            fn has_stacks_by_gdb_and_names_by_the_plugin() {
                by_gdb(BOARD, &BOARD.qemu());
                by_plugin(BOARD, &BOARD.qemu(), FLAT);
            }

            mod slow {
                use super::*;

                #[test]
                #[ignore = "needs QEMU 10, clang-19 and lld-19"]
                fn qemu_10_serves_both_methods() {
                    by_gdb(BOARD, &qemu_10(BOARD));
                    by_plugin(BOARD, &qemu_10(BOARD), $frames);
                }
            }
        }
    )*};
}

machines! {
    mips: "mips", "-M malta -vga none", FLAT;
    mipsel: "mipsel", "-M malta -vga none", FLAT;
    mips64: "mips64", "-M malta -vga none", FLAT;
    mips64el: "mips64el", "-M malta -vga none", FLAT;
    ppc: "ppc", "-M ppce500", STACKS;
    ppc64: "ppc64", PSERIES, STACKS;
    ppc64le: "ppc64", PSERIES, STACKS;
    s390x: "s390x", "", STACKS;
    loongarch64: "loongarch64", "-M virt", STACKS;
    riscv32: "riscv32", "-M virt -bios none", STACKS;
    arm64_be: "aarch64", "-M virt -cpu cortex-a57", STACKS;
    armeb: "arm", "-M virt -cpu cortex-a15", STACKS;
}

#[test]
#[ignore = "needs QEMU, clang-19 and lld-19"]
fn a_machine_that_kernray_does_not_know_gets_a_flat_profile_by_default() {
    let board = Board::new("avr", "qemu-system-avr", "-M mega2560");
    let qemu = board.qemu().replace("-kernel", "-bios");
    let (stacks, stderr) = profile(board, &format!("-F 50000 -- {qemu}"), 3600);
    assert_profile(&stacks, FLAT, assert_share);
    assert_line(&stderr, &["registers are not known"]);
}
