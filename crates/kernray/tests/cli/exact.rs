//! `vm --span`, `--start-at` and `--interrupts-off`, and exact totals, on `guests/exact.c`.

use std::collections::BTreeMap;

use kernray_formats::stream::{Exact, Total};
use serde_json::{Value, json};

use crate::support::*;

/// As in `guests/exact.c`: the rounds of all three tasks.
const ROUNDS: u64 = 3 * 4000;
/// The timer then interrupts after each thousand instructions, and at the same ones in every run.
const REPEATABLE: &str = "-icount shift=10,sleep=off";
const SPANS: &str = "--span leaf --span countdown --span outer --span descend --span hop \
                     --span ev?n --span grow --span poll_* --span yield --span exit_task";

#[track_caller]
fn record(lab: &Lab, options: &str, qemu: &str) -> String {
    let outcome = lab.run(&format!("vm {options} -- {qemu}"));
    assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    outcome.stderr
}

fn spans(lab: &Lab, options: &str) -> Value {
    serde_json::from_str(&lab.output(&format!("spans --format json {options}"))).unwrap()
}

#[track_caller]
fn entry<'a>(list: &'a Value, field: &str, name: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|it| it[field] == name);
    found.unwrap_or_else(|| panic!("no {name} in {list}"))
}

/// A region's count, total, least and greatest length.
#[track_caller]
fn figures(spans: &Value, name: &str) -> [u64; 4] {
    let region = entry(&spans["regions"], "name", name);
    assert_eq!(region["unit"], "instructions");
    ["count", "total", "min", "max"].map(|field| region[field].as_u64().unwrap())
}

/// The same, from each length with its count.
fn expected(lengths: &[(u64, u64)]) -> [u64; 4] {
    let (count, total) = lengths.iter().fold((0, 0), |sum, it| (sum.0 + it.1, sum.1 + it.0 * it.1));
    [count, total, lengths[0].0, lengths[lengths.len() - 1].0]
}

#[track_caller]
fn callers(spans: &Value, name: &str) -> Value {
    let callers = entry(&spans["calls"], "sym", name)["callers"].as_array().unwrap().iter();
    callers.map(|it| (it["sym"].as_str().unwrap_or("none"), it["count"].clone())).collect()
}

/// How many instructions these functions have in all.
fn disassembled(lab: &Lab, functions: &str) -> u64 {
    let text =
        Outcome::of(&mut lab.command("llvm-objdump", "-d --no-show-raw-insn kernel.elf")).success();
    let symbols = Outcome::of(&mut lab.command("llvm-nm", "--print-size kernel.elf")).success();
    let hex = |digits: &str| u64::from_str_radix(digits.trim(), 16).ok();
    let extent = |name| {
        let line = symbols.lines().find(|line| line.ends_with(&format!(" {name}"))).unwrap();
        let [start, size] = [0, 1].map(|index| hex(line.split(' ').nth(index).unwrap()).unwrap());
        start..start + size
    };
    let extents = Vec::from_iter(functions.split(',').map(extent));
    let lines = text.lines().filter(|line| !line.contains(".word"));
    let addresses = lines.filter_map(|line| hex(line.split_once(':')?.0));
    addresses.filter(|address| extents.iter().any(|it| it.contains(address))).count() as u64
}

/// Each function's own instructions.
fn totals(lab: &Lab, options: &str) -> BTreeMap<String, u64> {
    let report = Report::parse(&lab.output(&format!("report --format json --sort sym {options}")));
    let row = |row: &Value| Some((row["sym"].as_str()?.into(), row["period"].as_u64()?));
    report.rows().filter_map(row).collect()
}

/// `critical` is how often that function was called.
#[track_caller]
fn assert_rounds(lab: &Lab, spans: &Value, rounds: u64, critical: u64) {
    let poll = disassembled(lab, "poll_device");
    for (name, lengths) in [
        ("leaf", &[(4, 3 * rounds)][..]),
        ("countdown", &[(21, rounds), (41, rounds), (101, rounds), (4001, critical)]),
        ("outer", &[(33, rounds)]),
        ("descend", &[(3, rounds), (12, rounds), (21, rounds), (30, rounds)]),
        ("hop", &[(6, rounds)]),
        ("even", &[(3, rounds), (9, rounds), (15, rounds)]),
        ("poll_device", &[(poll, rounds)]),
        ("grow", &[(disassembled(lab, "grow") + 41, rounds)]),
    ] {
        assert_eq!(figures(spans, name), expected(lengths), "{name}");
        assert_eq!(entry(&spans["regions"], "name", name)["unfinished"], 0, "{name}");
    }
    let leaf = json!({ "outer": rounds, "hop": rounds, "round_of_calls": rounds });
    assert_eq!(callers(spans, "leaf"), leaf);
    assert_eq!(
        callers(spans, "descend"),
        json!({ "descend": 3 * rounds, "round_of_calls": rounds })
    );
    assert_eq!(callers(spans, "even"), json!({ "odd": 2 * rounds, "round_of_calls": rounds }));

    let totals = totals(lab, "--exact");
    let own = ["leaf", "outer", "descend", "poll_device"].map(|name| totals[name]);
    assert_eq!(own, [4 * 3, 8, 30, poll].map(|length| length * rounds));
}

/// The functions that run in a `yield`, and in a tick of the timer, whose handler is first.
fn switching(board: Board) -> (&'static str, &'static str) {
    const YIELD: &str = "yield,mask_interrupts,schedule,switch_stacks,unmask_interrupts";
    match board.name {
        "cortex_m" => {
            ("yield", "__wrap_timer_interrupt,timer_interrupt,tick,schedule,switch_stacks")
        }
        "x86_64" | "i386" => (
            YIELD,
            "interrupt_entry,__wrap_timer_interrupt,timer_interrupt,tick,out,schedule,switch_stacks",
        ),
        _ => (
            YIELD,
            "interrupt_entry,__wrap_timer_interrupt,timer_interrupt,tick,set_timer,schedule,switch_stacks",
        ),
    }
}

fn measures_every_call(board: Board, qemu: String) {
    let (lab, (in_yield, in_tick)) = (board.lab("exact"), switching(board));
    let handler = in_tick.split(',').next().unwrap();
    record(&lab, &format!("{SPANS} --span {handler}"), &format!("{qemu} {REPEATABLE}"));
    let spans = spans(&lab, "");
    assert_rounds(&lab, &spans, ROUNDS, 3);
    assert_eq!(figures(&spans, "yield"), expected(&[(disassembled(&lab, in_yield), ROUNDS / 10)]));

    let ([ticks, _, least, most], tick) = (figures(&spans, handler), disassembled(&lab, in_tick));
    assert!(
        ticks > 1000 && least == tick && most == tick,
        "{ticks} of {least} to {most}, not {tick}"
    );
    assert_eq!(callers(&spans, handler).as_object().unwrap().keys().collect::<Vec<_>>(), ["none"]);
    let countdown = entry(&spans["regions"], "name", "countdown");
    let [interrupted, left_out] =
        ["interrupted", "left_out"].map(|it| countdown[it].as_u64().unwrap());
    assert!((100..ticks).contains(&interrupted) && left_out > interrupted * tick, "{countdown}");
    let exit = entry(&spans["regions"], "name", "exit_task");
    assert_eq!([&exit["count"], &exit["unfinished"]], [0, 3]);
}

/// The kernel's handler and its tasks have no open calls, so nothing tells of their stacks.
fn leaves_out_tasks_that_are_not_measured(board: Board, qemu: String) {
    let lab = board.lab("exact");
    record(&lab, "--span yield", &format!("{qemu} {REPEATABLE}"));
    let length = disassembled(&lab, switching(board).0);
    assert_eq!(figures(&spans(&lab, ""), "yield"), expected(&[(length, ROUNDS / 10)]));
}

/// One task is preempted between growing its frame and entering `countdown`, so that nobody has seen
/// its stack pointer. Another, with no open calls, then resumes at that same instruction.
fn tells_a_task_whose_frame_has_just_grown_from_others(board: Board, qemu: String) {
    let lab = board.lab("exact");
    record(&lab, "--span grow", &format!("{qemu} {REPEATABLE}"));
    let length = disassembled(&lab, "grow") + 41;
    assert_eq!(figures(&spans(&lab, ""), "grow"), expected(&[(length, ROUNDS)]));
}

fn finds_the_longest_stretch(board: Board, qemu: String) {
    let lab = board.lab("exact");
    record(&lab, "--interrupts-off --start-at run_task", &format!("{qemu} {REPEATABLE}"));
    let all = &spans(&lab, "")["interrupts_off"];
    let longest = &all[0];
    assert_eq!(
        [&longest["longest"], &longest["count"], &longest["total"]],
        [4004, 3, 3 * 4004],
        "{all}"
    );
    assert_eq!([&longest["began"]["sym"], &longest["ended"]["sym"]], ["critical"; 2]);
    // A Cortex-M's handlers run with interrupts on.
    if board.name != "cortex_m" {
        let is_tick =
            |it: &&Value| ["began", "ended"].iter().all(|end| it[end]["sym"] == "interrupt_entry");
        let ticks = all.as_array().unwrap().iter().find(is_tick).unwrap();
        let (tick, count) =
            (disassembled(&lab, switching(board).1), ticks["count"].as_u64().unwrap());
        assert!(
            count > 500 && ticks["longest"] == tick && ticks["total"] == count * tick,
            "{ticks}"
        );
    }
}

macro_rules! on {
    ($check:ident: $($test:ident: $board:ident $qemu:ident,)*) => {
        mod $check {
            use super::Board;
            $(
                #[test]
                #[ignore = "needs QEMU 7.2, 10 and the newest, clang, lld and llvm"]
                fn $test() {
                    super::$check(Board::$board, Board::$board.$qemu());
                }
            )*
        }
    };
}

on! {
    measures_every_call:
    x86_64_under_7: X86_64 qemu,
    i386_under_7: I386 qemu,
    arm64_under_7: ARM64 qemu,
    arm_under_7: ARM qemu,
    cortex_m_under_7: CORTEX_M qemu,
    riscv64_under_7: RISCV64 qemu,
    x86_64_under_10: X86_64 qemu_10,
    i386_under_10: I386 qemu_10,
    arm64_under_10: ARM64 qemu_10,
    arm_under_10: ARM qemu_10,
    cortex_m_under_10: CORTEX_M qemu_10,
    riscv64_under_10: RISCV64 qemu_10,
    x86_64_under_the_newest: X86_64 newest_qemu,
    arm64_under_the_newest: ARM64 newest_qemu,
    riscv64_under_the_newest: RISCV64 newest_qemu,
}

on! {
    leaves_out_tasks_that_are_not_measured:
    x86_64_under_7: X86_64 qemu,
    riscv64_under_10: RISCV64 qemu_10,
}

on! {
    tells_a_task_whose_frame_has_just_grown_from_others:
    x86_64_under_7: X86_64 qemu,
    i386_under_7: I386 qemu,
    arm64_under_7: ARM64 qemu,
    arm_under_7: ARM qemu,
    cortex_m_under_7: CORTEX_M qemu,
    riscv64_under_7: RISCV64 qemu,
    x86_64_under_10: X86_64 qemu_10,
    i386_under_10: I386 qemu_10,
    arm64_under_10: ARM64 qemu_10,
    arm_under_10: ARM qemu_10,
    cortex_m_under_10: CORTEX_M qemu_10,
    riscv64_under_10: RISCV64 qemu_10,
}

on! {
    finds_the_longest_stretch:
    x86_64_under_7: X86_64 qemu,
    arm_under_7: ARM qemu,
    i386_under_10: I386 qemu_10,
    arm64_under_10: ARM64 qemu_10,
    cortex_m_under_10: CORTEX_M qemu_10,
    riscv64_under_10: RISCV64 qemu_10,
    riscv64_under_the_newest: RISCV64 newest_qemu,
}

#[test]
#[ignore = "needs QEMU 7.2, 10 and the newest, clang, lld and llvm"]
fn two_cpus_are_told_apart_on_threads_of_their_own_and_on_one() {
    let (board, lab) = (Board::RISCV64, Board::RISCV64.lab("exact2"));
    for qemu in [board.qemu(), board.qemu_10(), board.newest_qemu()] {
        for clock in ["", REPEATABLE] {
            record(&lab, SPANS, &format!("{qemu} -smp 2 {clock}"));
            assert_rounds(&lab, &spans(&lab, ""), ROUNDS / 3 * 4, 3);
            let second = figures(&spans(&lab, "--cpu 1"), "outer");
            assert_eq!(second, expected(&[(33, ROUNDS / 3)]), "{qemu} {clock}");
            assert_eq!(totals(&lab, "--exact --cpu 1")["outer"], 8 * ROUNDS / 3, "{qemu} {clock}");
        }
    }
}

#[test]
#[ignore = "needs QEMU 7.2 and 10, clang and lld"]
fn two_runs_give_the_same_numbers() {
    let lab = Board::ARM64.lab("exact");
    for qemu in [Board::ARM64.qemu(), Board::ARM64.qemu_10()] {
        let run = || {
            let options = "--span * --interrupts-off --stop-at finish";
            record(&lab, options, &format!("{qemu} {REPEATABLE}"));
            (spans(&lab, ""), totals(&lab, "--exact"), totals(&lab, ""))
        };
        assert_eq!(run(), run());
    }
}

#[test]
#[ignore = "needs QEMU 7.2 and 10, clang and lld"]
fn a_recording_runs_from_one_call_up_to_another() {
    let lab = Board::RISCV64.lab("exact");
    for qemu in [Board::RISCV64.qemu(), Board::RISCV64.qemu_10()] {
        // With a faster clock no tick comes so early. The second call of `leaf` is from `hop`.
        let qemu = format!("{qemu} -icount shift=0,sleep=off");
        let said = record(&lab, "--method plugin --start-at countdown:3 --stop-at leaf", &qemu);
        assert_line(&said, &["--stop-at"]);
        let mut totals = totals(&lab, "--exact");
        totals.remove("round_of_calls");
        let expected = [("countdown", 101), ("descend", 30), ("hop", 2)];
        assert_eq!(totals, expected.map(|(name, count)| (name.into(), count)).into());

        record(&lab, "--span outer --start-at outer:2 --stop-at outer:3", &qemu);
        assert_eq!(figures(&spans(&lab, ""), "outer"), [3, 99, 33, 33]);
    }
}

#[test]
#[ignore = "needs QEMU 7.2, clang and lld"]
fn the_gdb_method_starts_and_stops_at_calls_too() {
    // Each of the three tasks calls `critical` once, and `finish` prints that the guest is done.
    for (board, cpus) in [(Board::X86_64, 1), (Board::CORTEX_M, 1), (Board::RISCV64, 2)] {
        let lab = board.lab(if cpus == 1 { "exact" } else { "exact2" });
        let qemu = format!("{} -smp {cpus}", board.qemu());
        let options = "--method gdb -F 2000 --start-at critical:3 --stop-at finish";
        let outcome = lab.run(&format!("vm {options} -- {qemu}"));
        assert_line(&outcome.stderr, &["come to --stop-at"]);
        assert_line(&outcome.stderr, &["in the page of", "slowly"]);
        assert!(!outcome.success().contains("done"));
        let stacks = Stacks::of(&lab, "");
        assert_eq!(stacks.count(|stack| stack.starts_with(";firmware")), 0, "{stacks:?}");
    }
    let (lab, qemu) = (Board::ARM64.lab("exact"), Board::ARM64.qemu());
    let outcome = lab.run(&format!("vm --method gdb --start-at critical:4 -- {qemu}"));
    assert_eq!(outcome.status, Some(1));
    assert_line(&outcome.stderr, &["nothing was recorded", "call 4 of critical"]);
}

#[test]
#[ignore = "needs QEMU 7.2, clang and lld"]
fn many_calls_make_a_small_file_that_every_view_reads() {
    let (lab, qemu) = (Board::ARM64.lab("leaf"), Board::ARM64.qemu());
    record(&lab, "--span scramble", &qemu);
    let length = disassembled(&lab, "scramble");
    assert_eq!(figures(&spans(&lab, ""), "scramble"), expected(&[(length, 5_000_000)]));
    assert!(std::fs::metadata(lab.path("profile.kray")).unwrap().len() < 300_000);
    assert_line(&lab.output("spans"), &["5,000,000", &length.to_string(), "scramble"]);
    assert_eq!(lab.output("export --format trace").matches("scramble").count(), 10_000);
}

#[test]
#[ignore = "needs QEMU 7.2, clang and lld"]
fn what_cannot_be_measured_is_said() {
    let (lab, qemu) = (Board::RISCV64.lab("exact"), Board::RISCV64.qemu());
    record(&lab, "--span sometimes_inlined --span leaf", &qemu);
    let notes = spans(&lab, "")["notes"].to_string();
    assert_line(&notes, &["sometimes_inlined is also inlined in round_of_calls", "noinline"]);
    assert_line(&record(&lab, "--span second_cpu_main", &qemu), &["no call of second_cpu_main"]);
    for (options, status, words) in [
        ("--span count", 2, "no function count; similar names are countdown"),
        ("--span leaf --method gdb", 2, "takes the plugin"),
        ("--start-at leaf:0", 2, "counted from 1"),
        ("--method plugin --start-at finish:2", 1, "call 2 of finish"),
        ("--interrupts-off", 1, "QEMU 9.2"),
    ] {
        let outcome = lab.run(&format!("vm {options} -- {qemu}"));
        assert_eq!(outcome.status, Some(status), "{outcome:?}");
        assert_line(&outcome.stderr, &[words]);
    }
}

#[test]
#[ignore = "needs QEMU 10, clang and lld"]
fn samples_are_sorted_and_filtered_by_the_interrupt_mask() {
    let (lab, qemu) = (Board::ARM64.lab("exact"), Board::ARM64.qemu_10());
    record(&lab, "--method plugin -F 100000 --start-at run_task", &format!("{qemu} {REPEATABLE}"));
    let report = Report::parse(&lab.output("report --format json --sort interrupts,sym"));
    let states = |name| {
        Vec::from_iter(
            report.rows().filter(|it| it["sym"] == name).map(|it| it["interrupts"].clone()),
        )
    };
    assert_eq!([states("interrupt_entry"), states("descend")], [["off"], ["on"]]);
    let off = totals(&lab, "--label interrupts=off");
    assert!(off.contains_key("switch_stacks") && !off.contains_key("descend"), "{off:?}");
}

#[test]
fn a_tracepoint_tells_whether_interrupts_were_off() {
    let tick = Tracepoint { name: "timer:tick", fields: "int n:4", print: r#""%d", REC->n"# };
    let mut traced = Traced::new(PerfData::new(X86_64), &[tick]);
    for flags in [0x01, 0x09, 0x10] {
        traced.within(&[0xffff_ffff_8100_0010]).hit("tick", &format!("common_flags={flags}"));
    }
    let report = Lab::new(&traced.data).output("report --format json --sort interrupts");
    assert_eq!(Report::parse(&report).by("interrupts"), ["off: 2", "on: 1"]);
}

#[test]
fn summed_calls_count_as_single_ones_do() {
    let lab = Kray::new(probe_header()).measured().lab();
    let all = spans(&lab, "--symbols-from kernel.elf");
    assert_eq!(figures(&all, "work"), expected(&[(10, 1), (20, 1_000_000), (500, 3)]));
    let (region, off) = (&all["regions"][0], &all["interrupts_off"][0]);
    assert_eq!([&region["median"], &region["p99"], &region["left_out"]], [20, 20, 700]);
    assert_eq!([&off["began"]["sym"], &off["ended"]["sym"]], ["kmain", "work"]);
    assert_eq!(figures(&spans(&lab, "--cpu 1"), "work"), expected(&[(500, 3)]));
    assert_eq!(figures(&spans(&lab, "--time 0,"), "work"), expected(&[(10, 1)]));
    let text = lab.output("spans --symbols-from kernel.elf");
    assert_line(&text, &["1,000,004", "20,001,510", "700", "work"]);
    assert_line(&text, &["60", "90", "kmain (0x100010)", "work (0x100110)"]);
}

#[test]
fn totals_are_shown_only_in_place_of_the_samples() {
    let mut stream = Kray::new(probe_header());
    let outcome = stream.samples(2, kernel_at(HALT), &[]).lab().run("report --exact");
    assert_eq!(outcome.status, Some(2));
    assert_line(&outcome.stderr, &["no exact totals", "--method plugin"]);

    // The last instruction lies in the next function.
    let (mode, steps) = (wire::Mode::Kernel, &[4, 255][..]);
    let total = Total { mode, count: 7, address: KMAIN, steps, ..Total::default() };
    let lab = stream.frame(|out| Exact::Total(total).encode(out)).lab();
    let report = |options| lab.report(&format!("--symbols-from kernel.elf {options}")).by("sym");
    assert_eq!(report(""), ["halt: 2"]);
    assert_eq!(report("--exact"), ["kmain: 14", "work: 7"]);
}
