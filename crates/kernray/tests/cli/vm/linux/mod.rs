//! Linux with no file given: its names, modules, BPF and stacks come from its own memory.

mod guest;
mod slow;

use std::fs;
use std::os::unix::fs::FileExt;

use self::guest::{Guest, check_names};
use crate::support::*;

/// Makes the guest's memory the file `ram`.
const SHARED_RAM: &str =
    "-object memory-backend-file,id=ram,size=256M,mem-path=ram,share=on -M memory-backend=ram";
/// Time is then counted in instructions, as the plugin's shares are.
const COUNTED: &str = "-icount shift=2,sleep=off";

/// Attaches until the recording has grown so large, however slow the host is.
fn attach(lab: &Lab, options: &str, bytes: u64) -> Outcome {
    fs::remove_file(lab.path("profile.kray")).ok();
    let kernray =
        Running::start(lab, "kernray", &mut lab.kernray(&format!("vm --gdb ./stub {options}")));
    wait_for("samples", || {
        fs::metadata(lab.path("profile.kray")).ok().filter(|it| it.len() > bytes)
    });
    kernray.signal("INT");
    kernray.finish()
}

/// Debian builds no kernel without BTF, so this one's is spoilt while it runs.
fn erase_btf(lab: &Lab) {
    const HEADER: &[u8] = b"\x9f\xeb\x01\x00\x18\x00\x00\x00";
    let ram = fs::File::options().write(true).open(lab.path("ram")).unwrap();
    let bytes = fs::read(lab.path("ram")).unwrap();
    // Modules' files have a little BTF too, and could not be loaded without it.
    let is_large = |&at: &usize| bytes[at + 14] > 0;
    for at in memchr::memmem::find_iter(&bytes, HEADER).filter(is_large) {
        ram.write_all_at(&[0; 2], at as u64).unwrap();
    }
}

#[test]
#[ignore = "needs QEMU, cpio, xz and Debian's kernel"]
fn linux_6_1_is_read_late_and_under_isolation_and_then_without_btf() {
    let guest = Guest::LINUX_6_1;
    let lab = guest.lab(SHARED_RAM, "pti=on");
    let _machine = guest.start(&lab);
    attach(&lab, "", 120_000).success();
    guest.check(&lab);
    assert_line(&lab.output("report --header"), &["vmlinux-6.1.", "build id"]);
    // No sample is taken before the tables are read.
    assert!(!lab.report("").counts("comm").keys().any(|it| it.starts_with("space-")));

    erase_btf(&lab);
    let advice = ["no BTF", "--symbols-from VMLINUX", "CONFIG_DEBUG_INFO_BTF"];
    assert_line(&attach(&lab, "", 60_000).stderr, &advice);
    assert_line(&lab.output("explain"), &advice);
    assert_eq!(Vec::from_iter(check_names(&lab)), ["kernel.kallsyms"]);
    let stacks = Stacks::of(&lab, "");
    assert_eq!(stacks.count(|stack| stack.contains("alpha") || stack.contains("md4")), 0);
    let whole =
        stacks.through("start_kernel;arch_call_rest_init;rest_init;cpu_startup_entry;do_idle");
    assert!(whole > 0 && whole == stacks.through("do_idle"), "{stacks:#?}");
}

#[test]
#[ignore = "needs QEMU 10, cpio, xz and Debian's newest kernel"]
fn the_newest_linux_is_read_from_its_boot_on_by_the_plugin() {
    let lab = Guest::NEWEST.lab(COUNTED, "rounds=3");
    Guest::NEWEST.record(&lab, "--method plugin -F 2000");
    Guest::NEWEST.check(&lab);
    let stacks = Stacks::of(&lab, "");
    let whole = stacks.through("kernel_init;kernel_init_freeable;do_one_initcall");
    assert!(whole > 0 && stacks.through("firmware") > 0, "{stacks:#?}");
}
