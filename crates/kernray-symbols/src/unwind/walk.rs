//! Follows rules from frame to frame.

use kernray_model::RuntimeAddress;
use kernray_model::arch::RegisterRoles;
use kernray_model::unwind::{Caller, Memory, Registers, StackEnd};

use super::cortex_m;
use super::frame::{Code, Frame, Locate};
use super::rule::{Rule, Words};
use crate::arch::Isa;

const MOST_FRAMES: usize = 512;
const LARGEST_FRAME: u64 = 1 << 20;

/// For a caller in entry code that has no tables: the registers that it saved, or why the stack ends.
pub type Traps<'a> = &'a dyn Fn(&Registers, &mut dyn Memory) -> Option<Result<Registers, StackEnd>>;

/// Appends the callers of `registers.pc`, innermost first.
pub fn walk(
    registers: &Registers,
    memory: &mut dyn Memory,
    locate: Locate,
    callers: &mut Vec<Caller>,
) -> StackEnd {
    walk_through(&|_, _| None, registers, memory, locate, callers)
}

pub fn walk_through(
    traps: Traps,
    registers: &Registers,
    memory: &mut dyn Memory,
    locate: Locate,
    callers: &mut Vec<Caller>,
) -> StackEnd {
    let words = Words { memory, size: registers.arch.bits / 8, is_big_endian: false };
    let mut walker = Walker { words, locate };
    let mut frame = Frame::new(*registers, false, locate);
    // A loop has a step that does not go up the stack. So has a switch of stacks, but only once.
    let mut descents = Vec::new();
    for _ in 0..MOST_FRAMES {
        let trapped =
            frame.is_return.then(|| traps(&frame.registers, walker.words.memory)).flatten();
        let trapped = trapped.map(|saved| Ok(Frame::new(saved?, false, locate)));
        let caller = match trapped.unwrap_or_else(|| walker.step(&frame)) {
            Ok(caller) => caller,
            // An entry point in C has the tables of an ordinary function, but no caller.
            Err(_) if frame.is_entry_point() => return StackEnd::Complete,
            Err(StackEnd::BadFrame | StackEnd::NoUnwindInfo) if frame.never_returns() => {
                return StackEnd::Complete;
            }
            Err(end) => return end,
        };
        let (pc, stack) = (caller.registers.pc, caller.registers.stack_pointer());
        let before = frame.registers.stack_pointer();
        if stack < before || stack == before && (frame.is_return || pc == frame.registers.pc) {
            if descents.contains(&(pc, stack)) || (pc, stack) == (frame.registers.pc, before) {
                return StackEnd::Loop;
            }
            descents.push((pc, stack));
        }
        callers.push(Caller { address: pc, is_return: caller.is_return });
        frame = caller;
    }
    StackEnd::TooDeep
}

struct Walker<'a, 'b> {
    words: Words<'b>,
    locate: Locate<'a, 'b>,
}

impl<'a> Walker<'a, '_> {
    fn step(&mut self, frame: &Frame<'a>) -> Result<Frame<'a>, StackEnd> {
        let registers = &frame.registers;
        let roles = RegisterRoles::of(registers.arch, registers.is_thumb);
        let roles = roles.ok_or(StackEnd::NoUnwindInfo)?;
        if cortex_m::is_exception_return(registers) {
            return self.leave_exception(registers);
        }
        let Some(code) = &frame.known else { return self.guess(frame, roles, StackEnd::NoFile) };
        self.words.is_big_endian = code.image.is_big_endian();

        let by_code =
            code.info.from_code.as_ref().map(|rule| (rule, self.follow(rule, frame, roles, false)));
        let failure = match by_code {
            Some((rule, Ok(caller))) if caller.is_in_code || !rule.is_interrupt => {
                return Ok(caller);
            }
            Some((_, Err(StackEnd::Truncated))) => return Err(StackEnd::Truncated),
            Some((_, Err(StackEnd::Complete))) => StackEnd::Complete,
            _ if registers.get(roles.frame) == Some(0) && frame.is_return => StackEnd::Complete,
            _ => StackEnd::NoUnwindInfo,
        };
        let caller = match (&code.info.from_table, registers.exception_link) {
            (Some(rule), _) => self.follow(rule, frame, roles, true),
            (None, Some(pc)) if code.info.from_code.is_none() => {
                // At a vector, all other registers are still those of the interrupted code.
                let mut interrupted = *registers;
                (interrupted.pc, interrupted.exception_link) = (pc, None);
                Ok(Frame::new(interrupted, false, self.locate))
            }
            (None, _) => return self.guess(frame, roles, failure),
        };
        match caller {
            // The kernel was entered from a program that we have no file for.
            Ok(caller) if !caller.is_in_code && code.image.file().os().has_entry_frames => {
                Err(StackEnd::Complete)
            }
            // The table is that of an ordinary function, and does not tell what was interrupted.
            Err(StackEnd::BadFrame) if frame.is_trap_handler() => Err(StackEnd::NoUnwindInfo),
            result => result,
        }
    }

    /// Follows the frame-pointer register, if it seems to point to a frame record.
    fn guess(
        &mut self,
        frame: &Frame<'a>,
        roles: RegisterRoles,
        mut failure: StackEnd,
    ) -> Result<Frame<'a>, StackEnd> {
        let (registers, word) = (&frame.registers, u64::from(self.words.size));
        // A register may hold a device's address, and reading there would disturb a live guest.
        let is_on_stack = |&pointer: &u64| {
            let is_below = |top: RuntimeAddress| pointer.wrapping_sub(top.0) < LARGEST_FRAME;
            frame.is_chained || registers.stack_pointer().is_none_or(is_below)
        };
        let pointer = registers.get(roles.frame).filter(|&it| it != 0 && it % word == 0);
        let pointer = pointer.filter(is_on_stack).ok_or(failure)?;
        let records = registers.arch.cpu().ok_or(failure)?.frame_records;
        // A code address is no frame pointer, so it shows a wrong layout or a false record, unless
        // the caller uses that register for other things.
        let locate = self.locate;
        let may_be_saved = |value: u64, caller: &Frame| {
            value == 0
                || !matches!(locate(RuntimeAddress(value)), Code::Known(..))
                || records.len() == 1 && caller.omits_frame_pointer(roles.frame)
        };
        for record in records {
            let rule = Rule::of_frame_record(record, roles.frame, self.words.size);
            let Ok(caller) = self.apply(&rule, frame, roles) else { continue };
            let Some(next) = caller.registers.get(roles.frame) else { continue };
            if !frame.is_in_code
                && !caller.is_in_code
                && !cortex_m::is_exception_return(&caller.registers)
            {
                // With no map to check against, only the shape of the chain is left.
                let is_chain = next == 0 || next > pointer && next - pointer < LARGEST_FRAME;
                if is_chain && caller.registers.pc.0 != 0 {
                    return Ok(caller);
                }
            } else if may_be_saved(next, &caller) {
                // Linux on arm64 ends each chain with a record of zeros.
                let is_empty = frame.is_chained && (next, caller.registers.pc.0) == (0, 0);
                let is_last = is_empty || caller.starts_a_function();
                match self.prove(caller, frame, false) {
                    Ok(caller) => return Ok(caller),
                    Err(_) if is_last => failure = StackEnd::Complete,
                    Err(_) => {}
                }
            }
        }
        Err(failure)
    }

    fn follow(
        &mut self,
        rule: &Rule,
        callee: &Frame<'a>,
        roles: RegisterRoles,
        by_table: bool,
    ) -> Result<Frame<'a>, StackEnd> {
        match self.apply(rule, callee, roles)? {
            caller if caller.is_return => self.prove(caller, callee, by_table),
            interrupted if interrupted.registers.pc.0 == 0 => Err(StackEnd::Complete),
            interrupted => Ok(interrupted),
        }
    }

    fn apply(
        &mut self,
        rule: &Rule,
        callee: &Frame<'a>,
        roles: RegisterRoles,
    ) -> Result<Frame<'a>, StackEnd> {
        let mut caller = rule.apply(&callee.registers, roles, &mut self.words)?;
        if caller.arch.has_thumb() {
            // An interrupted address does not tell its instruction set.
            caller.is_thumb =
                caller.pc.0 & 1 == 1 || rule.is_interrupt && callee.registers.is_thumb;
        }
        let is_chained = rule.is_based_on(roles.frame);
        Ok(Frame { is_chained, ..Frame::new(caller, !rule.is_interrupt, self.locate) })
    }

    /// What `callee` has for a return address is that of a call, or leads to interrupted code, or
    /// ends the stack.
    fn prove(
        &mut self,
        caller: Frame<'a>,
        callee: &Frame<'a>,
        by_table: bool,
    ) -> Result<Frame<'a>, StackEnd> {
        if cortex_m::is_exception_return(&caller.registers) {
            return self.leave_exception(&caller.registers);
        }
        let is_null = caller.registers.pc.0 == 0;
        if !is_null && caller.has_called(callee, by_table, self.words.memory) {
            return Ok(caller);
        }
        let is_root = is_null || caller.is_above_stack() || caller.starts_a_function();
        // Reading above a stack's top is harmless only where a trap is known to have pushed more.
        let interrupted =
            (callee.is_trap_handler() || !is_root).then(|| self.interrupted(&caller, callee));
        interrupted.flatten().ok_or(if is_root { StackEnd::Complete } else { StackEnd::BadFrame })
    }

    /// Looks for a frame that the CPU pushed, where `caller`'s return address seemed to be.
    fn interrupted(&mut self, caller: &Frame<'a>, handler: &Frame<'a>) -> Option<Frame<'a>> {
        /// An error code and a trap number.
        const MOST_PUSHED: u64 = 2;
        let read = Isa::of(caller.registers.arch, false).trap_frame?;
        let (top, word) = (caller.registers.stack_pointer()?.0, u64::from(self.words.size));
        (0..=MOST_PUSHED).find_map(|pushed| {
            let start = top.wrapping_sub(word).wrapping_add(pushed * word);
            let mut word = |index: u64| self.words.word(start.wrapping_add(index * word)).ok();
            let frame = Frame::new(read(caller.registers, start, &mut word)?, false, self.locate);
            (frame.is_in_code || handler.is_trap_handler()).then_some(frame)
        })
    }

    fn leave_exception(&mut self, handler: &Registers) -> Result<Frame<'a>, StackEnd> {
        Ok(Frame::new(cortex_m::interrupted(handler, &mut self.words)?, false, self.locate))
    }
}
