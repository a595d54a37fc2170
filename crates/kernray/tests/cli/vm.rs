//! `kernray vm` with the GDB method, on the kernels in `guests/` under real QEMU.

use crate::support::*;

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn the_console_and_the_exit_status_are_passed_on() {
    let lab = Board::RISCV64.lab("cfi");
    let outcome = lab.run(&format!("vm --method gdb -- {}", Board::RISCV64.qemu()));
    assert_line(&outcome.stderr, &["QEMU ended", "status: 0"]);
    assert_line(&outcome.stderr, &["wrote", "profile.kray"]);
    assert_eq!(outcome.success(), "guest: working\nguest: done\n");
}
