//! Linux's signal frames on arm64 and RISC-V, whose trampolines have no tables that describe them.

use kernray_model::{Arch, Family, LinkAddress};

use super::rule::{Base, Rule, Value};
use crate::CodeImage;

/// `siginfo_t`, and `ucontext_t` up to the machine's context.
const CONTEXT: i64 = 128 + 176;

/// The rule for the system call `rt_sigreturn`, which a handler returns to.
pub fn rule(image: &CodeImage, arch: Arch, address: LinkAddress) -> Option<Rule> {
    // The code, the stack pointer, and the words of the context that hold x0 and pc.
    let (trampoline, stack, first, pc) = match (arch.family, arch.bits) {
        (Family::Arm, 64) => (0xd400_0001_d280_1168u64, 31, 1, 33),
        (Family::RiscV, 64) => (0x0000_0073_08b0_0893, 2, 0, 0),
        _ => return None,
    };
    let word = |index: i64| Value::At(Base::Cfa, CONTEXT + 8 * index);
    (image.bytes(address, 8)? == trampoline.to_le_bytes()).then(|| Rule {
        cfa: Value::Sum(Base::Register(stack), 0),
        pc: word(pc),
        restored: (0..32).map(|number| (number, word(first + i64::from(number)))).collect(),
        is_interrupt: true,
    })
}
