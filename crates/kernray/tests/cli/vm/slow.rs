//! Debian's kernels as they are shipped, booted until they panic for lack of anything to run.

use crate::support::*;

const APPEND: &str = "cryptomgr.notests tsc=reliable no_timer_check panic=1";

/// Returns the console and the stacks, after checking what holds on every architecture.
#[track_caller]
fn boot(lab: &Lab, arguments: &str, kernel: &str, console: &str) -> (String, Stacks) {
    let common = "-accel tcg -nic none -display none -serial stdio -m 256 -no-reboot";
    let mut kernray = lab.kernray(&format!("vm --method gdb {arguments} {common} -kernel"));
    kernray.arg(downloaded(kernel)).arg("-append").arg(format!("console={console} {APPEND}"));
    let outcome = Running::start(lab, "kernray", &mut kernray).finish();
    assert_line(&outcome.stderr, &["panicked", "panic < "]);

    let stacks = Stacks::of(lab, "");
    let is_busy = |stack: &str| !stack.starts_with(";firmware;") && !stack.contains(";[idle];");
    let unnamed = stacks.count(|stack| is_busy(stack) && stack.ends_with("];"));
    assert!(20 * unnamed < stacks.count(is_busy), "{stacks:#?}");

    // What runs on behalf of init has its whole stack, interrupts included.
    let whole = stacks.through("ret_from_fork;kernel_init;kernel_init_freeable;do_one_initcall");
    assert!(whole > 0 && whole == stacks.through("do_one_initcall"), "{stacks:#?}");
    (outcome.success(), stacks)
}

#[test]
#[ignore = "needs QEMU, clang, lld, cpio and Debian's kernel"]
fn x86_64_is_named_and_unwound_from_its_vmlinuz_wherever_kaslr_puts_it() {
    let lab = Lab::empty().with("init.c", include_str!("init.c"));
    let compile =
        "--target=x86_64-linux-gnu -O1 -g -nostdlib -static-pie -fuse-ld=lld -o init init.c";
    Outcome::of(&mut lab.command("clang", compile)).success();
    Outcome::of(lab.command("sh", "-c").arg("echo init | cpio -o -H newc > initrd")).success();

    let arguments = "--symbols-from init -- qemu-system-x86_64 -smp 2 -initrd initrd";
    let (console, stacks) = boot(&lab, arguments, "kernel-cloud-amd64/boot/vmlinuz*", "ttyS0");
    assert!(stacks.ending_in("init;_start;knock") > 0, "{stacks:#?}");
    assert!(stacks.through("_start;knock;call;entry_SYSCALL_64_after_hwframe") > 0, "{stacks:#?}");
    assert!(stacks.through("start_secondary") > 0 && stacks.through("[idle]") > 0, "{stacks:#?}");

    // A panic prints the offset, unless it happens to be zero.
    let (_, told) = console.split_once("Kernel Offset: ").unwrap();
    if let Some(offset) = told.split(' ').next().filter(|it| it.starts_with("0x")) {
        assert_line(&lab.output("explain -v"), &["shift", &format!("+{offset}")]);
    }
}

#[test]
#[ignore = "needs QEMU and Debian's arm64 kernel"]
fn arm64_is_named_and_unwound_by_frame_pointers() {
    let (lab, arguments) = (Lab::empty(), "-- qemu-system-aarch64 -M virt -cpu cortex-a57");
    boot(&lab, arguments, "kernel-cloud-arm64/boot/vmlinuz*", "ttyAMA0");
    let notes = lab.run("export --format folded").stderr;
    assert!(!notes.lines().any(|it| it.starts_with("warning") && it.contains("early")), "{notes}");
}
