//! Debian's kernels as they are shipped, booted without a disk until they panic for lack of one.

use crate::support::*;

const APPEND: &str = "cryptomgr.notests tsc=reliable no_timer_check panic=1";

/// Returns the outcome of the run, after checking what holds on every architecture.
#[track_caller]
fn boot(lab: &Lab, kernel: &str, qemu: &str, console: &str) -> Outcome {
    let common = "-accel tcg -nic none -display none -serial stdio -m 256 -no-reboot";
    let mut kernray = lab.kernray(&format!("vm --method gdb -- {qemu} {common} -kernel"));
    kernray.arg(downloaded(kernel)).arg("-append").arg(format!("console={console} {APPEND}"));
    let outcome = Running::start(lab, "kernray", &mut kernray).finish();
    assert_line(&outcome.stderr, &["panicked", "panic < mount_"]);

    let counts = lab.report("").counts("mode,dso");
    let in_kernel: u64 = counts.iter().filter(|it| it.0.starts_with("kernel")).map(|it| it.1).sum();
    let named = counts["kernel [kernel.kallsyms]"];
    assert!(named * 100 >= in_kernel * 95, "{counts:#?}");

    // Whatever runs on behalf of init has its whole stack, interrupts included.
    let stacks = Stacks::of(lab, "");
    let whole = stacks.through("ret_from_fork;kernel_init;kernel_init_freeable");
    assert!(stacks.through("do_one_initcall") > 0, "{stacks:#?}");
    assert!(whole >= stacks.through("do_one_initcall") + stacks.through("panic"), "{stacks:#?}");
    outcome
}

#[test]
#[ignore = "needs QEMU and Debian's kernel"]
fn x86_64_is_named_and_unwound_from_its_vmlinuz_wherever_kaslr_puts_it() {
    let lab = Lab::empty();
    let kernel = "kernel-cloud-amd64/boot/vmlinuz*";
    let console = boot(&lab, kernel, "qemu-system-x86_64", "ttyS0").success();
    // A panic prints the offset, unless it happens to be zero.
    let (_, told) = console.split_once("Kernel Offset: ").unwrap();
    if let Some(offset) = told.split(' ').next().filter(|it| it.starts_with("0x")) {
        assert_line(&lab.output("explain"), &[&format!("+{offset}")]);
    }
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs QEMU and Debian's armhf kernel"]
    fn arm_is_named_and_unwound_from_its_zimage() {
        let qemu = "qemu-system-arm -M virt -cpu cortex-a15";
        boot(&Lab::empty(), "kernel-armhf/boot/vmlinuz*", qemu, "ttyAMA0").success();
    }
}
