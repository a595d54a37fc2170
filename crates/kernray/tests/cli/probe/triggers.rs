//! The triggers on machines that they could harm, with the kernels in `guests/probe/checks`.

use std::fs;

use super::kernels::{SERIAL, boot, lab};
use crate::support::{Lab, assert_line, downloaded};

const PC: &str = "qemu-system-x86_64";

fn printed(lab: &Lab, qemu: &str) -> String {
    boot(lab, &[qemu, SERIAL]);
    fs::read_to_string(lab.path("line")).unwrap()
}

/// Boots a kernel, and returns the weight of one of its samples.
fn period(lab: &Lab, qemu: &str) -> u64 {
    boot(lab, &[qemu, SERIAL]);
    lab.output("listen line --symbols-from kernel.elf");
    let report = lab.report("");
    report.rows().map(|row| row["period"].as_u64().unwrap()).sum::<u64>() / report.samples()
}

/// A CPU that the firmware parked resets the machine if it gets an NMI, and then nothing is sent.
/// A CPU that was started and gets none hangs the kernel.
#[track_caller]
fn assert_timer_reaches(cpus: usize, qemu: &str, way: u32) {
    for name in ["check-timer", if cpus == 1 { "check-timer-1cpu-c" } else { "check-timer-c" }] {
        let lab = lab(name);
        let qemu = format!("{qemu} -device loader,addr=0x2000000,data={way},data-len=4");
        // The fastest rate is 60 ticks of 1,193,182 Hz.
        assert_eq!(period(&lab, &qemu), 50_285, "{name}");
        let samples = lab.report("--sort cpu").counts("cpu");
        assert_eq!(samples.len(), cpus, "{name}: {samples:?}");
        assert!(samples.values().all(|&count| count >= 100), "{name}: {samples:?}");
    }
}

#[test]
#[ignore = "needs QEMU, clang and Rust's bare-metal targets"]
fn the_timer_of_a_kernel_for_one_cpu_spares_the_others() {
    assert_timer_reaches(1, &format!("{PC} -smp 4"), 0);
}

#[test]
#[ignore = "needs QEMU, clang and Rust's bare-metal targets"]
fn the_timer_still_reaches_all_cpus_of_a_kernel_in_which_none_joins() {
    assert_timer_reaches(2, &format!("{PC} -smp 2"), 1);
}

#[test]
#[ignore = "needs QEMU, clang and Rust's bare-metal targets"]
fn the_timer_reaches_the_cpus_that_join_and_no_other() {
    assert_timer_reaches(2, &format!("{PC} -smp 4"), 2);
    // QEMU 7.2 does not emulate x2APIC mode.
    let qemu_10 = downloaded("qemu-10/run");
    assert_timer_reaches(2, &format!("{}/{PC} -smp 4 -cpu max", qemu_10.display()), 3);
}

#[test]
#[ignore = "needs QEMU, clang and Rust's bare-metal targets"]
fn a_dead_pit_is_reported() {
    for (name, line) in [("x86_64", "-serial null -debugcon file:line"), ("i386-mcount", SERIAL)] {
        let lab = lab(name);
        boot(&lab, &[PC, "-M pc,pit=off", line]);
        let stderr = lab.run("listen line --symbols-from kernel.elf").stderr;
        assert_line(&stderr, &["the PIT is not counting", "clock gating", "performance counter"]);
    }
}

#[test]
#[ignore = "needs QEMU and Rust's bare-metal targets"]
fn arm64_resets_the_other_counters_and_refuses_a_short_period() {
    assert_eq!(
        Vec::from_iter(printed(&lab("check-pmu"), "qemu-system-aarch64 -M virt -cpu max").lines()),
        [
            "off, sampling: enabled 0x1, interrupting 0x1, overflowed 0x0",
            "off, counting: enabled 0x2, interrupting 0x0, overflowed 0x0",
            // Somebody has turned the PMU on, so their counters go on counting.
            "on, sampling: enabled 0x80000005, interrupting 0x1, overflowed 0x0",
            "on, counting: enabled 0x80000006, interrupting 0x80000004, overflowed 0x80000004",
            "1999 cycles: the period is so short that its interrupts would livelock",
        ]
    );
}

#[test]
#[ignore = "needs QEMU, clang, GCC for RISC-V and Rust's bare-metal targets"]
fn riscv_stops_the_counters_that_it_started_and_no_other() {
    let kvm = fs::read(lab("kvm-sbi").path("kernel.elf")).unwrap();
    for name in ["check-sbi", "check-sbi-c"] {
        let lab = lab(name).with("kvm.elf", &kvm);
        for (machine, expected) in [
            ("-cpu rv64,sscofpmf=true", "refused, counts, samples, samples"),
            ("-cpu rv64,sscofpmf=true -bios kvm.elf", "refused, counts, samples, samples"),
            // OpenSBI then hands out `instret`, which was running before.
            ("-cpu rv64,sscofpmf=false", "refused, counts, still counts"),
        ] {
            let text =
                printed(&lab, &format!("qemu-system-riscv64 -M virt -icount shift=0 {machine}"));
            let said = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("guest: ")));
            assert_eq!(said.join(", "), expected, "{name} with {machine}");
        }
    }
}

/// With `shift=5`, an instruction takes about a cycle of this board's 25 MHz.
#[test]
#[ignore = "needs QEMU, GCC for ARM and Rust's bare-metal targets"]
fn systick_raises_a_period_that_would_livelock() {
    for name in ["check-systick", "check-systick-c"] {
        assert_eq!(period(&lab(name), "qemu-system-arm -M mps2-an385 -icount shift=5"), 2000);
    }
}
