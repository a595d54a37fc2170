//! Proves the callers that a target found by following frame pointers.
//!
//! Such a walk passes over the caller of any function that has no frame record, as every function
//! has none in its first and last instructions.

use kernray_model::RuntimeAddress;
use kernray_model::unwind::{Caller, CopiedStack, Registers, StackEnd};

use super::frame::{Frame, Locate};

/// Appends the links of `chain` that hold, and the callers that it passed over. Returns why the
/// stack ends, if that is before the chain does.
pub fn prove(
    registers: &Registers,
    chain: &[Caller],
    locate: Locate,
    callers: &mut Vec<Caller>,
) -> Option<StackEnd> {
    let start = callers.len();
    let mut prove_as = |is_thumb| {
        callers.truncate(start);
        let mut registers = *registers;
        registers.is_thumb = is_thumb;
        follow(&registers, chain, locate, callers)
    };
    // A sample does not tell ARM code from Thumb.
    match prove_as(registers.is_thumb) {
        Some(_) if registers.is_thumb && prove_as(false).is_none() => None,
        Some(_) if registers.is_thumb => prove_as(true),
        end => end,
    }
}

fn follow(
    registers: &Registers,
    chain: &[Caller],
    locate: Locate,
    callers: &mut Vec<Caller>,
) -> Option<StackEnd> {
    let frame_at = |Caller { address, is_return }| {
        let mut registers = *registers;
        registers.pc = address;
        Frame::new(registers, is_return, locate)
    };
    let mut callee = Frame::new(*registers, false, locate);
    for mut link in chain.iter().copied() {
        let mut caller = frame_at(link);
        if !link.is_return || !caller.has_code() {
            // There is nothing to check it against.
        } else if has_called(&caller, &callee) {
            if callee.lacks_frame_record() && !caller.calls_directly() {
                return Some(StackEnd::NoUnwindInfo);
            }
        } else if let Some(skipped) = skipped(&caller, &callee, frame_at) {
            callers.push(skipped);
        } else if callee.is_trap_handler() && !caller.follows_a_call() {
            link.is_return = false;
            caller = frame_at(link);
        } else {
            let is_root =
                callee.is_entry_point() || callee.never_returns() || caller.starts_a_function();
            return Some(if is_root { StackEnd::Complete } else { StackEnd::BadFrame });
        }
        callers.push(link);
        callee = caller;
    }
    None
}

fn has_called(caller: &Frame, callee: &Frame) -> bool {
    let nothing = &mut CopiedStack { start: RuntimeAddress(0), bytes: &[] };
    caller.has_called(callee, false, nothing)
}

/// The frame between two others: the function that `caller` calls is on the stack for certain, and
/// is all that is missing if it calls `callee` or was interrupted by it.
fn skipped<'a>(
    caller: &Frame<'a>,
    callee: &Frame<'a>,
    frame_at: impl Fn(Caller) -> Frame<'a>,
) -> Option<Caller> {
    let (entry, return_addresses) = caller.called_code()?;
    if callee.is_trap_handler() {
        return Some(Caller { address: entry, is_return: false });
    }
    let sites = return_addresses.into_iter().map(|address| Caller { address, is_return: true });
    let sites: Vec<_> = sites.filter(|&site| has_called(&frame_at(site), callee)).collect();
    let start_of = |&site: &Caller| frame_at(site).function_start();
    match sites[..] {
        [] => None,
        [site] => Some(site),
        // Its line is not known.
        [first, ref others @ ..] => start_of(&first)
            .filter(|&start| others.iter().all(|it| start_of(it) == Some(start)))
            .map(|address| Caller { address, is_return: false }),
    }
}
