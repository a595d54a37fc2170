//! The frame that a Cortex-M pushes when it takes an exception.

use kernray_model::RuntimeAddress;
use kernray_model::arch::arm::{LR, SP};
use kernray_model::unwind::{Registers, StackEnd};

use super::rule::Words;

const PUSHED: [u8; 6] = [0, 1, 2, 3, 12, LR];

// The bits of EXC_RETURN, the value that a handler gets in place of a return address.
const ON_PROCESS_STACK: u64 = 1 << 2;
const TO_THREAD: u64 = 1 << 3;
const WITHOUT_FLOATS: u64 = 1 << 4;
const WITHOUT_CALLEE_SAVED: u64 = 1 << 5;
// The bits of the pushed status register.
const EXCEPTION_NUMBER: u64 = 0x1ff;
/// A word of padding aligns the frame.
const PADDED: u64 = 1 << 9;
const THUMB: u64 = 1 << 24;

pub fn is_exception_return(registers: &Registers) -> bool {
    registers.pc.0 >= 0xffff_ff80 && registers.arch.has_thumb()
}

/// The registers of the code that the handler interrupted.
pub fn interrupted(handler: &Registers, words: &mut Words) -> Result<Registers, StackEnd> {
    let has = |bit| handler.pc.0 & bit != 0;
    // The link register holds all ones after a reset.
    if handler.pc.0 | 1 == 0xffff_ffff {
        return Err(StackEnd::Complete);
    }
    let stack = if has(ON_PROCESS_STACK) { handler.process_stack } else { handler.get(SP) };
    let stack = words.wrap(stack.ok_or(StackEnd::Unreadable)?);
    let frame = stack + if has(WITHOUT_CALLEE_SAVED) { 0 } else { 0x28 };

    // A task may start with such a value in its link register, and no frame.
    let status = words.word(frame + 0x1c)?;
    if status & THUMB == 0 || has(TO_THREAD) != (status & EXCEPTION_NUMBER == 0) {
        return Err(StackEnd::BadFrame);
    }
    let mut thread = *handler;
    for (register, address) in PUSHED.into_iter().zip((frame..).step_by(4)) {
        thread.set(register, words.word(address)?);
    }
    thread.pc = RuntimeAddress(words.word(frame + 0x18)? & !1);
    thread.is_thumb = true;
    let padding = if status & PADDED == 0 { 0 } else { 4 };
    thread.set(SP, frame + padding + if has(WITHOUT_FLOATS) { 0x20 } else { 0x68 });
    Ok(thread)
}
