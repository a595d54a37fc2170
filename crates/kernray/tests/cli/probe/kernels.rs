//! The example kernels under QEMU. With `-icount`, their time is the count of their instructions.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use super::{entry, spans};
use crate::support::{Lab, Outcome, Stacks, assert_line, assert_share, downloaded};

const X86_64: &str = "qemu-system-x86_64 -icount shift=4";
const ARM64: &str = "qemu-system-aarch64 -M virt -cpu max -icount shift=3";
const RISCV64: &str = "qemu-system-riscv64 -M virt -cpu rv64,sscofpmf=true -icount shift=0";
const CORTEX_M: &str = "qemu-system-arm -M mps2-an385 -icount shift=4";

// Each sends the stream to the file `line`.
pub const SERIAL: &str = "-serial file:line";
const VIRTCONSOLE: &str =
    "-serial file:log -chardev file,id=line,path=line -device virtconsole,chardev=line";

/// The module of the workload in Rust.
const RUST: &str = "guests::workload::";

/// A folder with one of `guests/probe/Makefile`'s kernels as `kernel.elf`.
pub fn lab(name: &str) -> Lab {
    static MAKING: Mutex<()> = Mutex::new(());
    let _alone = MAKING.lock().unwrap_or_else(PoisonError::into_inner);
    let out = Path::new(env!("CARGO_TARGET_TMPDIR")).join("guests/probe");
    let kernel = out.join(format!("{name}.elf"));
    let mut make = Command::new("make");
    make.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../guests/probe"));
    Outcome::of(make.arg(format!("OUT={}", out.display())).arg(&kernel)).success();
    Lab::empty().with("kernel.elf", fs::read(kernel).unwrap())
}

pub fn boot(lab: &Lab, qemu: &[&str]) {
    let line = qemu.join(" ") + " -accel tcg -nic none -display none -no-reboot -kernel kernel.elf";
    let (program, options) = line.split_once(' ').unwrap();
    Outcome::of(&mut lab.command(program, options)).success();
}

/// Boots the kernel and receives its stream, of which nothing may be lost. Returns its own text.
fn record(lab: &Lab, qemu: &[&str]) -> String {
    boot(lab, qemu);
    let text = lab.output("listen line --symbols-from kernel.elf");
    let report = lab.report("");
    assert_eq!(report.unnamed(), 0);
    assert!(
        report.warnings().iter().all(|note| note["code"] == "maskable"),
        "{:#?}",
        report.warnings()
    );
    text
}

fn stacks(lab: &Lab, options: &str) -> Stacks {
    Stacks::of(lab, &format!("--no-inline {options}"))
}

/// Checks the whole stacks under `work`, and returns how many samples it has.
#[track_caller]
fn assert_known_shares(stacks: &Stacks, module: &str) -> u64 {
    let under_work = |frames: &[&str]| {
        let frames: String = frames.iter().map(|name| format!(";{module}{name}")).collect();
        stacks.through(&format!("_start;kernel_main;{module}work{frames}"))
    };
    let work = under_work(&[]);
    assert_share(under_work(&["heavy", "spin"]), work, 0.6);
    assert_share(under_work(&["light", "spin"]), work, 0.3);
    assert_share(under_work(&[&["descend"; 6][..], &["spin"]].concat()), work, 0.1);
    work
}

/// Checks the profile that a kernel printed for itself.
#[track_caller]
fn assert_printed_shares(text: &str, module: &str) {
    let samples =
        text.lines().find_map(|line| line.strip_suffix(" samples, 0 dropped")?.parse().ok());
    let samples: u64 = samples.unwrap_or_else(|| panic!("no profile in:\n{text}"));
    let total = |name: &str| {
        let line = text.lines().find(|line| line.ends_with(&format!("  {module}{name}"))).unwrap();
        let percent: f64 = line.split('%').nth(1).unwrap().trim().parse().unwrap();
        (percent / 100.0 * samples as f64) as u64
    };
    for (name, share) in [("heavy", 0.6), ("light", 0.3), ("descend", 0.1)] {
        assert_share(total(name), total("work"), share);
    }
}

#[test]
#[ignore = "needs QEMU and Rust's bare-metal targets"]
fn x86_64_sees_both_cpus_by_nmi_even_with_interrupts_off() {
    let lab = lab("x86_64");
    // Under `-icount`, an older QEMU leaves one CPU standing for many samples in a row.
    let qemu = format!("{}/{X86_64} -smp 2", downloaded("qemu-10/run").display());
    record(&lab, &[&qemu, "-device virtio-serial-pci", VIRTCONSOLE]);
    assert_line(&fs::read_to_string(lab.path("log")).unwrap(), &["no usable performance counters"]);

    let first = stacks(&lab, "--cpu 0");
    let (work, critical) = (assert_known_shares(&first, RUST), first.through("x86_64::critical"));
    assert_share(critical, work + critical, 0.2);
    assert_eq!(first.through("helper"), 0);
    let masked = lab.report("").note("interrupts-off")["samples"].as_u64().unwrap();
    assert!(masked >= critical * 99 / 100, "{masked} of {critical}");

    let second = stacks(&lab, "--cpu 1");
    let background = second.through("helper;_start;second_cpu_main;x86_64::background");
    assert!(background > 1000 && background >= second.through("helper") * 99 / 100, "{second:?}");
}

#[test]
#[ignore = "needs QEMU and Rust's bare-metal targets"]
fn x86_64_falls_back_on_the_debug_console() {
    let lab = lab("x86_64");
    record(&lab, &[X86_64, "-serial null -debugcon file:line"]);
    assert_known_shares(&stacks(&lab, ""), RUST);
}

#[test]
#[ignore = "needs QEMU and clang"]
fn i386_in_c_samples_counts_calls_and_shares_its_serial_port() {
    const ROUNDS: u64 = 40;
    for hooks in ["instrument", "mcount", "fentry"] {
        let lab = lab(&format!("i386-{hooks}"));
        lab.output("symtab --embed kernel.elf");
        let text = record(&lab, &["qemu-system-i386 -icount shift=3", SERIAL]);
        assert!(text.starts_with(&"guest: a round is done\n".repeat(ROUNDS as usize)), "{text}");
        assert_known_shares(&stacks(&lab, ""), "");
        assert_printed_shares(&text, "");
        assert!(text.ends_with("backtrace: profile_without_a_host kernel_main _start\n"), "{text}");

        let spans = spans(&lab);
        assert_eq!(entry(&spans["regions"], "name", "work")["count"], ROUNDS);
        let calls = |function| entry(&spans["calls"], "sym", function);
        assert_eq!(calls("spin")["count"], 3 * ROUNDS, "{hooks}");
        for (function, caller, count) in [
            ("work", "kernel_main", 1),
            ("spin", "light", 1),
            ("descend", "work", 1),
            ("descend", "descend", 5),
        ] {
            assert_eq!(entry(&calls(function)["callers"], "sym", caller)["count"], count * ROUNDS);
        }
    }
}

#[test]
#[ignore = "needs QEMU and Rust's bare-metal targets"]
fn arm64_samples_by_counter_and_counts_a_regions_instructions() {
    let lab = lab("arm64");
    record(&lab, &[ARM64, SERIAL]);
    assert_known_shares(&stacks(&lab, ""), RUST);
    assert_eq!(lab.report("").json["events"][0]["name"], "cycles");

    // An empty region is laid out a little differently from a real one, and may differ by as much.
    let spans = spans(&lab);
    for (name, instructions, slack) in [("inner", 200, 3), ("outer", 700, 8)] {
        let region = entry(&spans["regions"], "name", name);
        assert_eq!((&region["count"], &region["unit"]), (&400.into(), &"instructions".into()));
        assert!(region["median"].as_u64().unwrap().abs_diff(instructions) <= slack, "{region:#}");
    }
}

#[test]
#[ignore = "needs QEMU and Rust's bare-metal targets"]
fn arm64_drives_both_versions_of_virtio_mmio() {
    for is_legacy in [true, false] {
        let lab = lab("arm64");
        let device =
            format!("-global virtio-mmio.force-legacy={is_legacy} -device virtio-serial-device");
        record(&lab, &[ARM64, &device, VIRTCONSOLE]);
        assert_known_shares(&stacks(&lab, ""), RUST);
    }
}

#[test]
#[ignore = "needs QEMU and Rust's bare-metal targets"]
fn riscv64_samples_by_counter_and_then_profiles_itself() {
    let lab = lab("riscv64");
    lab.output("symtab --embed kernel.elf");
    let text = record(&lab, &[RISCV64, SERIAL]);
    assert_known_shares(&stacks(&lab, ""), RUST);
    assert_printed_shares(&text, RUST);
    assert_line(&text, &["  0x", " kernel_main+0x"]);
    assert_eq!(entry(&spans(&lab)["regions"], "name", "work")["count"], 400);
    let counted =
        text.lines().find_map(|line| line.strip_prefix("guest: counted ")?.split(' ').next());
    assert!((1000..1100).contains(&counted.unwrap().parse().unwrap()), "{text}");
}

#[test]
#[ignore = "needs QEMU and Rust's bare-metal targets"]
fn a_machine_without_counters_says_so() {
    for (name, qemu) in [
        ("arm64", "qemu-system-aarch64 -M virt -cpu cortex-a57,pmu=off"),
        ("riscv64", "qemu-system-riscv64 -M virt -cpu rv64,sscofpmf=false"),
        ("riscv64-clang", "qemu-system-riscv64 -M virt -cpu rv64,sscofpmf=false"),
    ] {
        let lab = lab(name);
        boot(&lab, &[qemu, SERIAL]);
        assert_line(
            &fs::read_to_string(lab.path("line")).unwrap(),
            &["this machine", "performance counters"],
        );
    }
}

#[test]
#[ignore = "needs QEMU and Rust's bare-metal targets"]
fn cortex_m_gives_the_same_shares_walked_and_copied() {
    let lab = lab("cortex_m");
    record(&lab, &[CORTEX_M, SERIAL]);
    for task in ["walked", "copied"] {
        assert_known_shares(&stacks(&lab, &format!("--comms {task}")), RUST);
    }
}

#[test]
#[ignore = "needs QEMU, clang and GCC for ARM"]
fn cortex_m_in_c_samples_by_systick_under_each_compiler() {
    for compiler in ["clang", "gcc"] {
        let lab = lab(&format!("cortex_m-{compiler}"));
        record(&lab, &[CORTEX_M, SERIAL]);
        assert_known_shares(&stacks(&lab, ""), "");
        assert_eq!(lab.report("").json["events"][0]["name"], "cycles");
    }
}

#[test]
#[ignore = "needs QEMU and clang"]
fn riscv64_in_c_samples_by_counter_into_a_memory_mapped_16550() {
    let lab = lab("riscv64-clang");
    record(&lab, &[RISCV64, SERIAL]);
    assert_known_shares(&stacks(&lab, ""), "");
    assert_eq!(lab.report("").json["events"][0]["name"], "cycles");
}

/// That the first one links shows that it cannot panic.
#[test]
#[ignore = "needs QEMU and Rust's bare-metal targets"]
fn the_smallest_probe_works_and_compiled_out_leaves_nothing() {
    let [with, without] = ["smallest", "smallest-off"].map(lab);
    record(&with, &[CORTEX_M, SERIAL]);
    assert_known_shares(&stacks(&with, ""), RUST);

    let has_probe = |lab: &Lab| {
        let symbols = Outcome::of(&mut lab.command("llvm-nm", "kernel.elf")).success();
        ["kernray_probe", "PROBE"].map(|name| symbols.contains(name))
    };
    assert_eq!([has_probe(&with), has_probe(&without)], [[true; 2], [false; 2]]);
}
