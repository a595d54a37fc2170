//! `symbolize` on pasted traces, spelled as each system prints them.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::Value;

use super::symbolize::{fed, parsed};
use super::*;

/// For each answer, the function with its address, or the reason why there is none.
fn answers(lab: &Lab, files: &str, text: &str) -> Vec<String> {
    let spell = |it: &Value| match it["frames"].as_array().unwrap().last() {
        Some(frame) => {
            format!("{} {}", frame["sym"].as_str().unwrap(), it["address"].as_str().unwrap())
        }
        None => it["reason"].as_str().unwrap().into(),
    };
    let outcome = fed(lab, &format!("--format json --symbols-from {files}"), text);
    parsed(&outcome.stdout).iter().map(spell).collect()
}

fn with_functions(functions: &[&str]) -> Lab {
    Lab::empty().with("k", program(functions).file())
}

#[test]
fn a_label_inside_an_assembly_function_has_the_size_up_to_the_next() {
    let elf = program(&["entry", "next"])
        .symbol("after_frame", symbol::LABEL, TEXT + 0x20, 0)
        .symbol("exit_path", symbol::LABEL, TEXT + 0x50, 0);
    let oops = " entry+0x4/0x20\n after_frame+0x4/0x30\n exit_path+0x4/0xb0\n after_frame+0x4/0x38";
    assert_eq!(
        answers(&Lab::empty().with("k", elf.file()), "k", oops),
        ["entry 0x401004", "after_frame 0x401024", "exit_path 0x401054", "wrong-build"]
    );
}

#[test]
fn another_release_or_build_id_gives_no_name_though_the_size_agrees() {
    let elf = program(&["f"])
        .build_id(BUILD)
        .data(".rodata", 0x50_0000, b"Linux version 6.1.7 (a@b) #1 SMP\n\0".to_vec())
        .symbol("linux_banner", symbol::OBJECT, 0x50_0000, 34);
    let lab = Lab::empty().with("k", elf.file());
    let oops = |release| {
        format!("WARNING: at f.c:1 f+0x8/0x80\nCPU: 0 PID: 1 Comm: sh Not tainted {release} #1\n")
    };
    assert_eq!(answers(&lab, "k", &oops("6.1.7")), ["f 0x401008"]);
    assert_eq!(answers(&lab, "k", &oops("6.12.3")), ["wrong-build"]);
    assert_line(&fed(&lab, "--symbols-from k", oops("6.12.3")).stderr, &["6.1.7", "6.12.3"]);
    let ids = format!(" f+0x8/0x80 [{}]\n f+0x8/0x80 [{}]", hex(&BUILD), hex(&OTHER_BUILD));
    assert_eq!(answers(&lab, "k", &ids), ["f 0x401008", "wrong-build"]);
}

#[test]
fn a_pointer_to_data_is_passed_over() {
    let lab = Lab::empty().with("elf", LINUX.vmlinux().file()).with("list", LINUX.kallsyms());
    for file in ["elf", "list"] {
        let oops = " lock: init_task+0x40/0x100, .magic: 00000000\n schedule+0x24/0x100";
        assert_eq!(
            answers(&lab, file, oops),
            [format!("schedule {:#x}", LINUX.inside("schedule"))]
        );
        assert!(!fed(&lab, &format!("--symbols-from {file}"), oops).stderr.contains("init_task"));
    }
}

#[test]
fn codes_and_counts_are_no_addresses_in_code_that_is_linked_at_zero() {
    let module = Elf::relocatable(X86_64).code(".text", 0, 0x1000).function("f", 0, 0x800);
    let lab =
        Lab::empty().with("m.ko", module.file()).with("fw", program_at(ARM, 0, &["f"]).file());
    let dump = "#PF: error_code(0x0002)\nr0: 0x00000010 CFSR: 0x00000002\npc: 0x00000014";
    assert_eq!(answers(&lab, "fw", dump), ["f 0x14"]);
    assert_eq!(answers(&lab, "m.ko", &format!("Oops: 0x0002\n{dump}")), ["f 0x14"]);
}

#[test]
fn the_address_on_a_line_picks_among_namesakes() {
    let lab = with_functions(&["f", "f", "f", "g"]);
    let oops = "[<0000000000401108>] f+0x8/0x100\n[<000000001e601208>] f+0x8/0x100\n f+0x8/0x100";
    assert_eq!(answers(&lab, "k", oops), ["f 0x401108", "f 0x401208", "ambiguous"]);
    // With no size, it is all that shows up another build.
    let freebsd = "#0 0x00401308 at g+0x8\n#1 0x00401348 at g+0x8";
    assert_eq!(answers(&lab, "k", freebsd), ["g 0x401308", "wrong-build"]);
}

const OFFSET_LINE: &str = "Kernel Offset: 0x1e000000 from 0xffffffff81000000";

#[test]
fn the_kernel_offset_moves_a_file_that_is_not_moved_yet() {
    let moved = LINUX.slid(0x1e00_0000);
    let lab =
        Lab::empty().with("vmlinux", LINUX.vmlinux().file()).with("kallsyms", moved.kallsyms());
    let address = moved.inside("schedule");
    for file in ["vmlinux", "vmlinux@+0x1e000000", "kallsyms"] {
        let oops = format!("Call Trace:\n [<{address:x}>]\n{OFFSET_LINE}\n");
        assert_eq!(answers(&lab, file, &oops), [format!("schedule {address:#x}")], "{file}");
    }
}

/// The first boot's offset is several batches away, and the last line has no ending.
#[test]
fn in_a_file_an_offset_reaches_back_to_its_boot_however_far() {
    let trace = |shift| format!("RIP: 0010:{:#x}\n", LINUX.slid(shift).inside("schedule"));
    let (filler, boot) = ((" ".repeat(1 << 16) + "\n").repeat(160), "Linux version \n");
    let (moved, unmoved) = (trace(0x1e00_0000), trace(0));
    let log = [&moved, &filler, OFFSET_LINE, "\n", boot, &unmoved, boot, &moved, OFFSET_LINE];
    let lab = Lab::empty().with("vmlinux", LINUX.vmlinux().file()).with("log", log.concat());
    let mut command = lab.kernray("symbolize --format json --symbols-from vmlinux");
    let outcome = Outcome::of(command.stdin(std::fs::File::open(lab.path("log")).unwrap()));
    let names = parsed(&outcome.stdout).into_iter().map(|it| it["frames"][0]["sym"].clone());
    assert_eq!(Vec::from_iter(names), ["schedule"; 3]);
    assert!(!outcome.stderr.contains("late-offset"), "{}", outcome.stderr);
}

#[test]
fn an_offset_that_comes_after_the_answers_is_told() {
    let lab = Lab::empty().with("vmlinux", LINUX.vmlinux().file());
    let mut command = lab.kernray("symbolize --symbols-from vmlinux");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    writeln!(child.stdin.as_ref().unwrap(), "RIP: 0010:0xffffffff9f001024").unwrap();
    output.read_line(&mut String::new()).unwrap();
    writeln!(child.stdin.as_ref().unwrap(), "{OFFSET_LINE}").unwrap();
    let stderr = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
    assert_line(&stderr, &["fix:", "@+0x1e000000", "vmlinux"]);
}

#[test]
fn the_spellings_of_xen_powerpc_and_clang() {
    let lab =
        with_functions(&["plain", "thin.llvm.8201635", "cfi$0a1b2c3d", "io.c#read", "cold.part"]);
    let trace = "(XEN)    [<0000000000401008>] R arch/x86/a-b.c#plain+0x8/0x100
                 (XEN)    [<0000000000401300>] F io.c#read+0/0x100
                 [c000000001000000] [c000000000401010] .plain+0x10/0x100
                 thin+0x8/0x100
                 cfi+0x8/0x100
                 cold+0x8/0x100";
    let found = answers(&lab, "k", trace);
    let found: Vec<_> = found.iter().map(|it| it.rsplit(' ').next().unwrap()).collect();
    assert_eq!(found, ["0x401008", "0x401300", "0x401010", "0x401108", "0x401208", "no-symbols"]);
}

#[test]
fn bpftrace_gives_decimal_offsets_and_no_module() {
    let list = LINUX.kallsyms()
        + &module_symbols("m", &[(MODULES, "poll"), (MODULES + 0x80, "end_of_poll")]);
    let stack = "@[\n    poll+18\n    schedule+36\n]: 7";
    assert_eq!(
        answers(&Lab::empty().with("list", list), "list", stack),
        [
            format!("poll {:#x}", MODULES + 18),
            format!("schedule {:#x}", LINUX.start_of("schedule") + 36)
        ]
    );
}

#[test]
fn a_signed_return_address_is_stripped() {
    let lab = Lab::empty().with("k", program_at(ARM64, 0xffff_8000_0001_0000, &["f"]).file());
    assert_eq!(answers(&lab, "k", "lr : 0x3cad800000010010"), ["f 0x3cad800000010010"]);
}

#[test]
#[ignore = "needs clang"]
fn the_first_frame_is_the_fault_itself_and_the_others_are_calls() {
    for machine in [ON_I386, ON_THUMB, ON_ARM64, ON_RISCV64] {
        let built = Built::program(machine, "-g");
        let (pc, back) = (built.symbols["shallow"], built.symbols["returned"]);
        let (host, fail) = (built.spelled("host", "shallow"), built.spelled("fail", "returned"));
        let (entry, in_fail) = (built.symbols["fail"], back - built.symbols["fail"]);
        let frames = |text: &str, field: &str| -> Vec<String> {
            let output = fed(&built.lab, "--format json --symbols-from program", text).success();
            parsed(&output).iter().map(|it| it["frames"][0][field].to_string()).collect()
        };
        let (fault, call) = (line("shallow").to_string(), line("calls host").to_string());
        for (text, faults) in [
            (format!("Backtrace: {pc:#010x}:0x3fc81000 {back:#010x}:0x3fc81010"), 1),
            (
                format!(
                    "epc : {host}\nepc : {pc:08x} sp : c0801000\n[<{pc:08x}>] {host}\n[<{back:08x}>] {fail}"
                ),
                3,
            ),
            (
                format!(
                    "--- trap 0xc, rip = {pc:#x} ---\nhost() at {host}/frame 0x10\nfail() at {fail}/frame 0x20"
                ),
                2,
            ),
            (
                format!(
                    "mepc: {pc:08x}\ncall trace:\n 0: ra: {pc:08x} [{host}]\n 1: ra: {back:08x} [{fail}]"
                ),
                2,
            ),
        ] {
            assert_eq!(
                frames(&text, "line"),
                [vec![fault.clone(); faults], vec![call.clone()]].concat(),
                "{text}"
            );
        }
        // Without a program counter, the instruction before the first frame tells.
        assert_eq!(frames(&format!("backtrace:\n #0 {back:#x}"), "line"), [&*call]);
        assert_eq!(frames(&format!("@[\n    fail+{in_fail}\n]"), "line"), [&*call]);
        assert_eq!(frames(&format!("backtrace:\n #0 {entry:#x}"), "sym"), ["\"fail\""]);
    }
}
