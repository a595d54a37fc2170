//! `kernray vm` with the plugin method: counts under the installed QEMU, stacks under later ones.

use serde_json::Value;

use crate::support::*;
use crate::vm::stacks::{assert_mixed, assert_work_shares};

/// As in `guests/leaf.c`.
const CALLS: u64 = 5_000_000;
/// Makes the guest's timers count instructions, and not the host's time.
const REPEATABLE: &str = "-icount shift=0,sleep=off";

fn sample(lab: &Lab, options: &str, qemu: &str) -> Outcome {
    let outcome = lab.run(&format!("vm {options} -- {qemu}"));
    assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    outcome
}

fn every_qemu(board: Board) -> [String; 3] {
    [board.qemu(), board.qemu_10(), board.newest_qemu()]
}

fn event(lab: &Lab) -> Value {
    lab.report("").json["events"][0].clone()
}

/// The sum of a field over the rows of one function, or over all.
fn sum(report: &Report, field: &str, function: Option<&str>) -> u64 {
    let rows = report.rows().filter(|row| function.is_none_or(|name| row["sym"] == name));
    rows.map(|row| row[field].as_u64().unwrap()).sum()
}

#[track_caller]
fn assert_the_leaf_dominates(lab: &Lab) {
    let report = lab.report("");
    for field in ["samples", "period"] {
        let (leaf, all) = (sum(&report, field, Some("scramble")), sum(&report, field, None));
        assert!(leaf * 100 >= all * 95, "{field}: {leaf} of {all}");
    }
}

/// How many instructions `scramble` has, going by its size on a machine where each is 4 bytes.
fn length_of_the_leaf(lab: &Lab) -> u64 {
    let symbols = Outcome::of(&mut lab.command("llvm-nm", "--print-size kernel.elf")).success();
    let line = symbols.lines().find(|line| line.ends_with(" scramble")).unwrap();
    u64::from_str_radix(line.split(' ').nth(1).unwrap(), 16).unwrap() / 4
}

#[test]
#[ignore = "needs QEMU 7.2, clang and lld"]
fn an_older_qemu_gives_exact_counts() {
    let lab = Board::ARM64.lab("leaf");
    let outcome = sample(&lab, "--method plugin", &Board::ARM64.qemu());
    assert_line(&outcome.stderr, &["no call stacks", "9.2", "--method gdb"]);
    assert_eq!(event(&lab)["unit"], "instructions");
    let counted = sum(&lab.report(""), "period", Some("scramble"));
    assert_eq!(counted, CALLS * length_of_the_leaf(&lab));
    assert_the_leaf_dominates(&lab);
}

#[test]
#[ignore = "needs QEMU 7.2, clang and lld"]
fn firmware_without_symbols_does_not_drown_the_counts() {
    let lab = Board::X86_64.lab("leaf");
    sample(&lab, "--method plugin", &Board::X86_64.qemu());
    assert_the_leaf_dominates(&lab);
}

#[test]
#[ignore = "needs QEMU 10, clang and lld"]
fn a_straight_line_is_sampled_all_along_under_its_callers() {
    let lab = Board::ARM64.lab("leaf");
    sample(&lab, "--method plugin -F 4000", &Board::ARM64.qemu_10());
    assert_the_leaf_dominates(&lab);
    let stacks = Stacks::of(&lab, "");
    assert_eq!(stacks.through("kernel_main;work;scramble"), stacks.through("scramble"));

    let length = length_of_the_leaf(&lab);
    let estimate = sum(&lab.report(""), "period", Some("scramble"));
    assert!(estimate.abs_diff(CALLS * length) < CALLS * length / 50, "{estimate}");
    let script = lab.output("script");
    let offset = |line: &str| {
        let digits = line.split_once("scramble+0x")?.1.split(' ').next()?;
        u64::from_str_radix(digits, 16).ok()
    };
    let offsets: Vec<_> = script.lines().filter_map(offset).collect();
    let in_first_half = offsets.iter().filter(|&&offset| offset / 4 < length / 2).count();
    assert_share(in_first_half as u64, offsets.len() as u64, 0.5);
}

fn finds_the_known_stacks(board: Board, variant: &str, qemu: fn(Board) -> String) -> Lab {
    let lab = board.lab(variant);
    sample(&lab, "--method plugin -F 5000", &format!("{} {REPEATABLE}", qemu(board)));
    let stacks = Stacks::of(&lab, "");
    assert_mixed(&stacks);
    assert_work_shares(&stacks);
    lab
}

macro_rules! stacks_on {
    ($($test:ident: $board:ident $variant:literal $qemu:ident,)*) => {$(
        #[test]
        #[ignore = "needs QEMU 10 and the newest, clang and lld"]
        fn $test() {
            finds_the_known_stacks(Board::$board, $variant, Board::$qemu);
        }
    )*};
}

stacks_on! {
    stacks_on_x86_64: X86_64 "cfi" qemu_10,
    stacks_on_i386: I386 "fp" qemu_10,
    stacks_on_arm64: ARM64 "fp" qemu_10,
    stacks_on_arm: ARM "exidx" qemu_10,
    stacks_on_cortex_m: CORTEX_M "cfi" qemu_10,
    stacks_on_x86_64_with_the_newest_qemu: X86_64 "fp" newest_qemu,
    stacks_on_arm64_with_the_newest_qemu: ARM64 "cfi" newest_qemu,
}

/// The samples of each program in user mode, by command, when these programs are given.
fn user_samples(programs: &[&str]) -> Vec<(String, u64)> {
    let lab = Board::X86_64.lab("cfi");
    let option = |name| format!("--symbols-from {} ", built(name).display());
    let options: String = programs.iter().copied().map(option).collect();
    sample(
        &lab,
        &format!("{options} -F 5000"),
        &format!("{} {REPEATABLE}", Board::X86_64.qemu_10()),
    );
    let counts = lab.report("").counts("mode,comm").into_iter();
    counts.filter_map(|(row, count)| Some((row.strip_prefix("user ")?.into(), count))).collect()
}

#[test]
#[ignore = "needs QEMU 10, clang and lld"]
fn programs_at_one_address_are_told_apart() {
    let [ping, pong] = user_samples(&["ping.elf", "pong.elf"]).try_into().unwrap();
    assert_eq!([ping.0, pong.0], ["ping.elf", "pong.elf"]);
    assert_share(ping.1, ping.1 + pong.1, 2.0 / 3.0);
}

#[test]
#[ignore = "needs QEMU 10, clang and lld"]
fn a_program_that_was_not_given_does_not_get_the_name_of_a_similar_one() {
    let [ping, other] = user_samples(&["ping.elf"]).try_into().unwrap();
    assert!(ping.0 == "ping.elf" && other.0.starts_with("space-"), "{ping:?} {other:?}");
    assert_share(ping.1, ping.1 + other.1, 2.0 / 3.0);
}

#[test]
#[ignore = "needs QEMU 7.2, clang and lld"]
fn an_older_qemu_tells_programs_apart_by_their_code() {
    let lab = Board::X86_64.lab("cfi");
    let qemu = format!("{} {REPEATABLE}", Board::X86_64.qemu());
    let [ping, pong] = ["ping.elf", "pong.elf"].map(|name| built(name).display().to_string());
    let instructions = |options: &str| {
        sample(&lab, &format!("--method plugin --symbols-from {ping} {options}"), &qemu);
        let report = lab.report("");
        let mut programs = report.rows().filter(|row| row["sym"] == "ping" || row["sym"] == "pong");
        assert!(programs.all(|row| row["mode"] == "user"), "{}", report.json);
        ["ping", "pong"].map(|name| sum(&report, "period", Some(name)))
    };
    // Each runs 100 times. A turn of its loop is two instructions, and there are a few around it.
    let both = instructions(&format!("--symbols-from {pong}"));
    assert_eq!(both.map(|count| count / 100 / 2 / 10_000), [80, 40], "{both:?}");
    assert_eq!(instructions(""), [both[0], 0]);
}

#[test]
#[ignore = "needs QEMU 10, clang and lld"]
fn two_runs_with_interrupts_give_the_same_stacks() {
    let run = || finds_the_known_stacks(Board::RISCV64, "cfi", Board::qemu_10).stacks("");
    assert_eq!(run(), run());
}

#[test]
#[ignore = "needs QEMU 7.2, clang and lld"]
fn two_runs_with_interrupts_give_the_same_counts() {
    let run = || {
        let lab = Board::RISCV64.lab("cfi");
        sample(&lab, "--method plugin", &format!("{} {REPEATABLE}", Board::RISCV64.qemu()));
        lab.output("report --format csv --sort sym")
    };
    assert_eq!(run(), run());
}

#[test]
#[ignore = "needs QEMU 7.2, 10 and the newest, clang and lld"]
fn each_cpu_is_sampled_until_the_time_is_up() {
    for qemu in every_qemu(Board::RISCV64) {
        let lab = Board::RISCV64.lab("endless");
        sample(&lab, "--method plugin --duration 2", &format!("{qemu} -smp 2"));
        for cpu in [0, 1] {
            let report = lab.report(&format!("--cpu {cpu}"));
            assert!(sum(&report, "samples", Some("spin")) > 0, "{qemu}: {}", report.json);
        }
    }
}

#[test]
#[ignore = "needs QEMU 7.2, 10 and the newest, clang and lld"]
fn auto_takes_the_plugin_only_where_it_gives_stacks() {
    for (qemu, is_plugin) in every_qemu(Board::ARM64).into_iter().zip([false, true, true]) {
        let lab = Board::ARM64.lab("endless");
        let said = sample(&lab, "--duration 2", &qemu).stderr;
        assert_eq!(said.contains("through GDB, since a plugin gets call stacks only"), !is_plugin);
        assert_eq!(event(&lab)["unit"] == "instructions", is_plugin, "{qemu}");
        assert!(Stacks::of(&lab, "").through("kernel_main;work") > 0, "{qemu}");
    }
}

/// Writes a shell script that runs the installed QEMU, and returns a command line with it.
fn wrapped(lab: &Lab, name: &str, before: &str) -> String {
    lab.write(name, format!("#!/bin/sh\n{before}\nexec {} \"$@\"\n", Board::RISCV64.program));
    Outcome::of(&mut lab.command("chmod", &format!("+x {name}"))).success();
    Board::RISCV64.qemu().replacen(Board::RISCV64.program, &format!("./{name}"), 1)
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn auto_says_why_it_falls_back_and_the_recording_keeps_it() {
    let lab = Board::RISCV64.lab("endless");
    let refuse = r#"case "$*" in *-plugin*) echo Could not load plugin: too old >&2; exit 1; esac"#;
    let refusing = wrapped(&lab, "qemu-system-future", refuse);
    let script = wrapped(&lab, "run.sh", "");
    for (qemu, why) in [(&refusing, "Could not load plugin: too old"), (&script, "may be a script")]
    {
        assert_line(&sample(&lab, "--duration 1", qemu).stderr, &["through GDB, since", why]);
        assert_line(&lab.output("explain"), &["through GDB, since", why]);
    }
    let outcome = lab.run(&format!("vm --method plugin -- {refusing}"));
    assert_line(&outcome.stderr, &["cannot load the plugin", "--method gdb"]);
}

#[test]
#[ignore = "needs QEMU 7.2, 10 and the newest"]
fn a_qemu_that_fails_to_start_is_reported_as_that() {
    let lab = Lab::empty();
    // It refuses an option before it loads a plugin, and misses the kernel afterwards.
    for qemu in every_qemu(Board::RISCV64).iter().flat_map(|it| [it.clone(), format!("{it} -no")]) {
        for method in ["auto", "plugin"] {
            let outcome = lab.run(&format!("vm --method {method} -- {qemu}"));
            assert_line(&outcome.stderr, &["failed to start", "exit status: 1"]);
            assert!(outcome.status == Some(1) && !outcome.stderr.contains("plugin"), "{outcome:?}");
        }
    }
}

#[test]
fn the_plugin_refuses_a_machine_that_is_not_emulated() {
    let outcome = Lab::empty().run("vm --method plugin -- ./no-qemu -enable-kvm");
    assert_eq!(outcome.status, Some(2));
    assert_line(&outcome.stderr, &["only under emulation", "kvm", "--method gdb"]);
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs QEMU 10 and Debian's kernel"]
    fn linux_has_named_stacks_wherever_kaslr_puts_it() {
        let (lab, qemu) = (Lab::empty(), downloaded("qemu-10/run/qemu-system-x86_64"));
        let options = "-accel tcg -nic none -display none -m 256 -no-reboot -kernel";
        let mut kernray = lab.kernray(&format!("vm -F 200 -- {} {options}", qemu.display()));
        kernray.arg(downloaded("kernel-cloud-amd64/boot/vmlinuz*"));
        kernray.args(["-append", "cryptomgr.notests tsc=reliable no_timer_check panic=-1"]);
        Running::start(&lab, "kernray", &mut kernray).finish().success();
        assert_eq!(event(&lab)["unit"], "instructions");
        let stacks = Stacks::of(&lab, "");
        let whole =
            stacks.through("ret_from_fork;kernel_init;kernel_init_freeable;do_one_initcall");
        assert!(whole > 0 && whole == stacks.through("do_one_initcall"), "{stacks:#?}");
    }
}
