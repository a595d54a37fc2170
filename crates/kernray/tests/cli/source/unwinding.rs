//! `--call-graph dwarf`. A program runs in QEMU and samples itself at arbitrary instructions, so
//! the registers and stacks are real, and every stack must be a path of its call graph.

use super::*;

const SAMPLES: u64 = 400;
const PATHS: [&str; 5] = [
    "sh;_start;work",
    "sh;_start;work;busy",
    "sh;_start;work;busy;leaf",
    "sh;_start;work;busy;variable",
    "sh;_start;work;busy;variable;leaf",
];
const TABLES: &str = "-fomit-frame-pointer -fasynchronous-unwind-tables";
const NO_TABLES: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables -fno-exceptions";

/// Where Linux's `ucontext_t` has the registers that perf records, in words.
struct Context {
    qemu: &'static str,
    /// By perf's numbers. It skips those that are `None`.
    words: Vec<Option<usize>>,
    stack_pointer: usize,
    pc: usize,
}

fn context(target: Target) -> Context {
    let all = |words: std::ops::Range<usize>| words.map(Some).collect::<Vec<_>>();
    let (qemu, words, stack_pointer, pc) = match target.uname {
        "x86_64" => {
            let old = [18, 16, 19, 17, 14, 13, 15, 20, 21].map(Some);
            ("qemu-x86_64", [&old[..], &[None; 7], &all(5..13)].concat(), 20, 21)
        }
        "i686" => ("qemu-i386", [16, 13, 15, 14, 10, 9, 11, 12, 19].map(Some).into(), 12, 19),
        "armv7l" => ("qemu-arm", all(8..24), 21, 23),
        "aarch64" => ("qemu-aarch64", all(23..56), 54, 55),
        _ => ("qemu-riscv64", all(22..54), 24, 22),
    };
    Context { qemu, words, stack_pointer, pc }
}

/// Leaves `program` and its recording, with at most `room` bytes of each stack.
fn record(machine: Machine, options: &str, room: usize) -> Lab {
    let (target, context) = (machine.target, context(machine.target));
    let lab = Lab::empty().with("sampled.c", include_str!("sampled.c"));
    let link = format!("-static -nostdlib -fuse-ld=lld -Wl,--no-rosegment,--image-base={LINKED}");
    let define = format!("-DSAMPLES={SAMPLES} -DSTACK_POINTER={}", context.stack_pointer);
    let usual = "-O2 -fno-pic -mno-relax sampled.c -o program";
    tool(&lab, "clang", &format!("{} {link} {define} {options} {usual}", machine.clang));
    // Otherwise QEMU takes signals only after branches. The option has changed its name.
    let mut qemu = lab.command(context.qemu, "program");
    let output =
        qemu.env("QEMU_SINGLESTEP", "1").env("QEMU_ONE_INSN_PER_TB", "1").output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let mut data = PerfData::new(target);
    data.fields |= field::BRANCH_STACK | field::REGS_USER | field::STACK_USER;
    data.user_registers =
        (0..).zip(&context.words).map(|(bit, at)| u64::from(at.is_some()) << bit).sum();
    data.user_stack_size = room as u32;
    data.exec(PID, "sh").map(PID, "/bin/program", LINKED..LINKED + 0x1000, 0);
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
    let (size, abi) = if target.is_64_bit { (8, 2) } else { (4, 1) };
    let mut rest = &output.stdout[..];
    while let Some(head) = rest.split_off(..65 * size) {
        let words: Vec<_> = head.chunks(size).map(number).collect();
        let stack = rest.split_off(..words[64] as usize).unwrap();
        let stack = &stack[..stack.len().min(room)];
        let one_branch = [1, 0xaa, 0xbb, 0];
        let mut tail = [&one_branch[..], &[abi]].concat();
        tail.extend(context.words.iter().flatten().map(|&at| words[at]));
        tail.push(room as u64);
        tail.extend(stack.chunks(8).map(number).chain(std::iter::repeat(0)).take(room / 8));
        tail.push(stack.len() as u64);
        data.sample(Sample {
            tail,
            ..in_user(words[context.pc] & !u64::from(target.uname == "armv7l"))
        });
    }
    lab.with("perf.data", data.file())
}

#[track_caller]
fn assert_whole_stacks(lab: &Lab) {
    let stacks = lab.stacks("--symbols-from program");
    let (paths, counts): (Vec<_>, Vec<_>) =
        stacks.iter().filter_map(|it| it.split_once(' ')).unzip();
    assert!(paths.iter().all(|path| PATHS.contains(path)) && paths.len() > 2, "{stacks:#?}");
    assert_eq!(counts.iter().map(|count| count.parse::<u64>().unwrap()).sum::<u64>(), SAMPLES);
    assert!(lab.report("--symbols-from program --children").warnings().is_empty());
}

fn check(machine: Machine) {
    println!("by the tables that are loaded");
    assert_whole_stacks(&record(machine, TABLES, 1024));

    println!("by .debug_frame in a split debug file");
    let lab = record(machine, &format!("-fomit-frame-pointer -g {NO_TABLES}"), 1024);
    tool(&lab, "llvm-objcopy", "--only-keep-debug program program.debug");
    tool(&lab, "llvm-objcopy", "--strip-all --add-gnu-debuglink=program.debug program");
    assert_whole_stacks(&lab);

    println!("without tables");
    assert_whole_stacks(&record(machine, &format!("-fno-omit-frame-pointer {NO_TABLES}"), 1024));
}

#[test]
#[ignore = "needs clang and QEMU"]
fn x86_64() {
    check(ON_X86_64);
}

#[test]
#[ignore = "needs clang and QEMU"]
fn i386() {
    check(ON_I386);
}

#[test]
#[ignore = "needs clang and QEMU"]
fn arm() {
    check(ON_ARM);
}

#[test]
#[ignore = "needs clang and QEMU"]
fn thumb() {
    check(ON_THUMB);
}

#[test]
#[ignore = "needs clang and QEMU"]
fn arm64() {
    check(ON_ARM64);
}

#[test]
#[ignore = "needs clang and QEMU"]
fn riscv64() {
    check(ON_RISCV64);
}

#[test]
#[ignore = "needs clang and QEMU"]
fn a_signal_handlers_stack_goes_on_in_the_interrupted_code() {
    for machine in [ON_X86_64, ON_ARM64, ON_RISCV64] {
        let lab = record(machine, &format!("{TABLES} -DIN_HANDLER"), 8192);
        let stacks = Stacks::of(&lab, "--symbols-from program");
        let whole = stacks.through("sh;_start;faulty;enter_handler;handler;work");
        assert_eq!(whole, SAMPLES, "{stacks:#?}");
    }
}

#[test]
#[ignore = "needs clang and QEMU"]
fn a_short_copy_or_a_missing_file_gets_its_fix() {
    let lab = record(ON_X86_64, TABLES, 64);
    let report = lab.report("--symbols-from program --children");
    assert!(report.fix("stack-truncated").contains("--call-graph dwarf,8192"));
    assert!(lab.report("--children").fix("stack-no-file").contains("--symfs"));
}

#[test]
#[ignore = "needs perf"]
fn perfs_own_recordings_of_a_program_without_frame_pointers() {
    let lab = Lab::empty().with("workload.c", include_str!("../workload.c"));
    tool(&lab, "cc", "-O1 -fomit-frame-pointer -fno-inline -o workload workload.c");
    let record = |how| {
        tool(&lab, "perf", &format!("record -e cpu-clock:u -F 2000 {how} -o perf.data ./workload"))
    };

    record("--call-graph dwarf");
    let stacks = lab.stacks("");
    let in_heavy: Vec<_> = stacks.iter().filter(|stack| stack.contains(";heavy ")).collect();
    let is_whole =
        |it: &&String| it.starts_with("workload;_start;") && it.contains(";main;middle;heavy ");
    assert!(!in_heavy.is_empty() && in_heavy.iter().all(is_whole), "{stacks:#?}");

    record("-g");
    assert!(lab.report("--children").fix("no-frame-pointers").contains("-fno-omit-frame-pointer"));
}

#[test]
fn chains_that_the_kernel_cut_short_get_their_fix() {
    let inside = LINUX.inside("schedule");
    let report = |depth: usize| {
        let sample = in_kernel(inside).called_from(&vec![inside; depth - 1]);
        Lab::new(LINUX.recording().samples(10, sample)).report("--children")
    };
    assert!(report(127).fix("stack-too-deep").contains("perf_event_max_stack"));
    assert!(report(126).notes().all(|note| note["code"] != "stack-too-deep"));
}
