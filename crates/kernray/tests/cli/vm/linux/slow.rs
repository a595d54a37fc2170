//! The other architectures and versions, other ways to boot, and files that add to memory.

use std::fs;

use super::guest::{Guest, console};
use super::{COUNTED, SHARED_RAM, attach, erase_btf};
use crate::support::*;

const GDB: &str = "--method gdb";
const PLUGIN: &str = "--method plugin -F 2000";

/// Its kallsyms has no variables and no bounds of sections, and KASLR turns isolation on.
const ARM64: Guest = Guest {
    kernel: "kernel-cloud-arm64",
    compiler: "aarch64-linux-gnu-gcc",
    qemu: "qemu-system-aarch64 -M virt -cpu cortex-a57",
    append: "console=ttyAMA0",
    entry: "el0_svc",
};
const RISCV64: Guest = Guest {
    kernel: "kernel-riscv64",
    compiler: "riscv64-linux-gnu-gcc",
    qemu: "qemu-system-riscv64 -M virt",
    append: "console=ttyS0",
    entry: "do_trap_ecall_u",
};

#[track_caller]
fn boot(guest: Guest, method: &str, append: &str) {
    let (options, rounds) = if method == PLUGIN { (COUNTED, 3) } else { ("", 15) };
    let lab = guest.lab(options, &format!("rounds={rounds} {append}"));
    guest.record(&lab, method);
    guest.check(&lab);
}

#[test]
#[ignore = "needs QEMU, a cross compiler and Debian's arm64 kernel"]
fn linux_on_arm64_by_gdb() {
    boot(ARM64, GDB, "");
}

#[test]
#[ignore = "needs QEMU 10, a cross compiler and Debian's arm64 kernel"]
fn linux_on_arm64_by_the_plugin() {
    boot(ARM64, PLUGIN, "");
}

#[test]
#[ignore = "needs QEMU, a cross compiler and Debian's riscv64 kernel"]
fn linux_on_riscv64_by_gdb() {
    boot(RISCV64, GDB, "");
}

#[test]
#[ignore = "needs QEMU 10, a cross compiler and Debian's riscv64 kernel"]
fn linux_on_riscv64_by_the_plugin() {
    boot(RISCV64, PLUGIN, "");
}

#[test]
#[ignore = "needs QEMU and Debian 11's kernel"]
fn linux_5_10_by_gdb() {
    boot(Guest { kernel: "kernel-old-amd64", ..Guest::LINUX_6_1 }, GDB, "");
}

#[test]
#[ignore = "needs QEMU and Debian's newest kernel"]
fn the_newest_linux_under_isolation_by_gdb() {
    boot(Guest::NEWEST, GDB, "pti=on");
}

#[test]
#[ignore = "needs QEMU, OVMF and Debian's kernel"]
fn linux_boots_from_its_own_disk() {
    let guest = Guest::LINUX_6_1;
    let lab = guest.lab("", "");
    let start = format!("fs0:\\vmlinuz.efi initrd=initrd {}\n", guest.command_line("rounds=15"));
    lab.write("esp/startup.nsh", start);
    lab.write("esp/vmlinuz.efi", fs::read(lab.path("vmlinuz")).unwrap());
    lab.write("esp/initrd", fs::read(lab.path("initrd")).unwrap());
    guest.write_machine(
        &lab,
        "-bios /usr/share/ovmf/OVMF.fd -drive file=fat:esp,format=raw,snapshot=on",
    );
    guest.record(&lab, GDB);
    guest.check(&lab);
}

#[test]
#[ignore = "needs QEMU and Debian's kernel"]
fn linux_is_found_again_after_a_reboot() {
    let guest = Guest::LINUX_6_1;
    let lab = guest.lab("-smp 2", "rounds=4");
    let kernray =
        Running::start(&lab, "kernray", &mut lab.kernray(&format!("vm {GDB} -- sh machine")));
    wait_for("two boots", || (console(&lab).matches("guest: done").count() > 1).then_some(()));
    kernray.signal("INT");
    kernray.finish().success();

    assert_line(&lab.output("report --header"), &["boots", "2"]);
    let report = lab.report("");
    let in_kernel = report.counts("mode")["kernel"];
    assert!(50 * report.counts("mode,sym").get("kernel (no-symbols)").unwrap_or(&0) < in_kernel);
    let script = lab.output("script");
    let callers = script.lines().filter(|line| line.contains(" vfs_write+"));
    let mut pages: Vec<_> = callers.map(|line| &line.trim()[..12]).collect();
    pages.dedup();
    assert_eq!(pages.len(), 2, "KASLR gives each boot an address of its own: {pages:?}");
}

#[test]
#[ignore = "needs QEMU, and Debian's kernel with its debug files"]
fn linux_gets_lines_from_its_files_and_types_from_its_vmlinux() {
    let guest = Guest::LINUX_6_1;
    let lab = guest.lab(SHARED_RAM, "");
    let _machine = guest.start(&lab);
    let files = downloaded("kernel-debug-amd64/usr/lib/debug/lib/modules/6*");
    let vmlinux = format!("--symbols-from {}/vmlinux", files.display());
    let modules = format!(
        "--symbols-from {0}/kernel/crypto/md4.ko --symbols-from {0}/kernel/crypto/rmd160.ko",
        files.display()
    );

    attach(&lab, "", 120_000).success();
    let lines = lab.output(&format!("report --sort dso,srcline --children {vmlinux} {modules}"));
    for words in
        [["[md4]", "md4.c:"], ["[rmd160]", "rmd160.c:"], ["[kernel.kallsyms]", "read_write.c:"]]
    {
        assert_line(&lines, &words);
    }
    let explained = lab.output(&format!("explain {vmlinux} {modules}"));
    assert_line(&explained, &["[md4]", "verified", "md4.ko"]);
    assert_line(&explained, &["[kernel.kallsyms]", "verified", "vmlinux"]);

    erase_btf(&lab);
    let told = attach(&lab, &vmlinux, 120_000).stderr;
    assert!(!told.contains("no BTF"), "{told}");
    fs::remove_dir_all(lab.path("home/.debug")).unwrap();
    let stacks = Stacks::of(&lab, "--no-inline");
    let whole =
        stacks.count(|stack| stack.starts_with(";alpha;") && stack.contains(";md4_update;"));
    assert!(whole > 0 && whole == stacks.through("md4_update"), "{stacks:#?}");
}
