//! Follows rules from frame to frame.

use kernray_model::arch::RegisterRoles;
use kernray_model::unwind::{Caller, Memory, Registers, StackEnd};
use kernray_model::{LinkAddress, RuntimeAddress};

use super::cortex_m;
use super::rule::{Base, Rule, Value, Words};
use super::rules::{CodePoint, is_entry_point};
use crate::CodeImage;
use crate::os::PAGE;

const MOST_FRAMES: usize = 512;
const LARGEST_FRAME: u64 = 1 << 20;

/// What lies at an address.
#[derive(Clone, Copy)]
pub enum Code<'a> {
    Known(&'a CodeImage, LinkAddress),
    WithoutFile,
    Unmapped,
}

/// Appends the callers of `registers.pc`, innermost first.
pub fn walk<'a>(
    registers: &Registers,
    memory: &mut dyn Memory,
    locate: &dyn Fn(RuntimeAddress) -> Code<'a>,
    callers: &mut Vec<Caller>,
) -> StackEnd {
    let words = Words { memory, size: registers.arch.bits / 8, is_big_endian: false };
    let mut walker = Walker { words, locate };
    let mut frame = walker.frame(*registers, false);
    // A loop has a step that does not go up the stack. So has a switch of stacks, but only once.
    let mut descents = Vec::new();
    for _ in 0..MOST_FRAMES {
        let caller = match walker.step(&frame) {
            Ok(caller) => caller,
            // An entry point in C has the tables of an ordinary function, but no caller.
            Err(_) if frame.is_entry_point() => return StackEnd::Complete,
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
        if !cortex_m::is_exception_return(&caller.registers) {
            callers.push(Caller { address: pc, is_return: caller.is_return });
        }
        frame = caller;
    }
    StackEnd::TooDeep
}

struct Frame<'a> {
    registers: Registers,
    is_return: bool,
    /// Its frame pointer came out of a frame record, so it is not a general register in other use.
    is_chained: bool,
    code: Code<'a>,
}

impl Frame<'_> {
    fn is_entry_point(&self) -> bool {
        matches!(self.code, Code::Known(image, at) if self.is_return && is_entry_point(image, at))
    }

    /// A trap handler is jumped to on a fresh stack, with any junk for a return address.
    fn is_above_stack(&self) -> bool {
        self.registers.stack_pointer().is_some_and(|top| top.0.is_multiple_of(PAGE))
    }

    fn is_in_code(&self) -> bool {
        !matches!(self.code, Code::Unmapped) || cortex_m::is_exception_return(&self.registers)
    }
}

struct Walker<'a, 'b> {
    words: Words<'b>,
    locate: &'b dyn Fn(RuntimeAddress) -> Code<'a>,
}

impl<'a> Walker<'a, '_> {
    fn step(&mut self, frame: &Frame<'a>) -> Result<Frame<'a>, StackEnd> {
        let Frame { ref registers, is_return, code, .. } = *frame;
        let (arch, is_thumb) = (registers.arch, registers.is_thumb);
        let roles = RegisterRoles::of(arch, is_thumb).ok_or(StackEnd::NoUnwindInfo)?;
        if cortex_m::is_exception_return(registers) {
            let thread = cortex_m::interrupted(registers, &mut self.words)?;
            return Ok(self.frame(thread, false));
        }
        let Code::Known(image, address) = code else {
            return self.guess(frame, roles).ok_or(StackEnd::NoFile);
        };
        self.words.is_big_endian = image.is_big_endian();
        let rules = image.rules.at(image, arch, CodePoint { address, is_return, is_thumb });

        let by_code = rules.from_code.as_ref().map(|rule| self.apply(rule, registers, roles));
        let failure = match by_code {
            Some(Ok(caller)) if caller.is_in_code() => return Ok(caller),
            Some(Ok(caller)) if caller.is_above_stack() => StackEnd::Complete,
            Some(Err(StackEnd::Truncated)) => return Err(StackEnd::Truncated),
            Some(Err(StackEnd::Complete)) => StackEnd::Complete,
            _ if registers.get(roles.frame) == Some(0) && is_return => StackEnd::Complete,
            _ => StackEnd::NoUnwindInfo,
        };
        let Some(rule) = &rules.from_table else {
            let caller = self.guess(frame, roles);
            let is_last = caller.is_none() && self.is_at_empty_record(frame, roles);
            return caller.ok_or(if is_last { StackEnd::Complete } else { failure });
        };
        match self.apply(rule, registers, roles)? {
            caller if caller.is_in_code() => Ok(caller),
            // The kernel was entered from a program that we have no file for.
            _ if rule.is_interrupt && image.file().os().has_entry_frames => Err(StackEnd::Complete),
            caller if rule.is_interrupt => Ok(caller),
            caller if caller.is_above_stack() => Err(StackEnd::Complete),
            _ => Err(StackEnd::BadFrame),
        }
    }

    /// Linux on arm64 ends each chain with a record of zeros.
    fn is_at_empty_record(&mut self, frame: &Frame<'a>, roles: RegisterRoles) -> bool {
        let record = frame.registers.get(roles.frame).filter(|_| frame.is_chained);
        let offsets = [0, u64::from(self.words.size)];
        record.is_some_and(|at| {
            offsets.iter().all(|&it| self.words.word(at.wrapping_add(it)) == Ok(0))
        })
    }

    /// Follows the frame-pointer register, if it seems to point to a frame record.
    fn guess(&mut self, frame: &Frame<'a>, roles: RegisterRoles) -> Option<Frame<'a>> {
        let registers = &frame.registers;
        let word = u64::from(self.words.size);
        let pointer = registers.get(roles.frame).filter(|&it| it != 0 && it % word == 0)?;
        // A register may hold a device's address, and reading there would disturb a live guest.
        let is_on_stack = |top: RuntimeAddress| pointer.wrapping_sub(top.0) < LARGEST_FRAME;
        if !frame.is_chained && !registers.stack_pointer().is_none_or(is_on_stack) {
            return None;
        }
        registers.arch.cpu()?.frame_records.iter().find_map(|record| {
            let rule = Rule::of_frame_record(record, roles.frame, self.words.size);
            let caller = self.apply(&rule, registers, roles).ok()?;
            let next = caller.registers.get(roles.frame)?;
            let is_likely = if caller.is_in_code() {
                !matches!((self.locate)(RuntimeAddress(next)), Code::Known(..)) || next == 0
            } else {
                // With no map to check against, only the shape of the chain is left.
                !frame.is_in_code()
                    && (next == 0 || next > pointer && next - pointer < LARGEST_FRAME)
            };
            is_likely.then_some(caller)
        })
    }

    fn apply(
        &mut self,
        rule: &Rule,
        callee: &Registers,
        roles: RegisterRoles,
    ) -> Result<Frame<'a>, StackEnd> {
        let mut caller = rule.apply(callee, roles, &mut self.words)?;
        if caller.pc.0 == 0 {
            return Err(StackEnd::Complete);
        }
        if caller.arch.has_thumb() {
            // An interrupted address does not tell its instruction set.
            caller.is_thumb = caller.pc.0 & 1 == 1 || rule.is_interrupt && callee.is_thumb;
        }
        let is_chained =
            matches!(rule.cfa, Value::Sum(Base::Register(base), _) if base == roles.frame);
        Ok(Frame { is_chained, ..self.frame(caller, !rule.is_interrupt) })
    }

    fn frame(&self, mut registers: Registers, is_return: bool) -> Frame<'a> {
        registers.pc.0 &= !u64::from(registers.arch.has_thumb());
        // A call that never returns may be the last instruction of its image.
        let back = u64::from(is_return);
        let locate =
            |pc: RuntimeAddress| match (self.locate)(RuntimeAddress(pc.0.wrapping_sub(back))) {
                Code::Known(image, at) => Code::Known(image, LinkAddress(at.0.wrapping_add(back))),
                code => code,
            };
        let mut code = locate(registers.pc);
        if matches!(code, Code::Unmapped) && is_return {
            let mut stripped = registers.arch.strip_pointer_auth(registers.pc);
            let widest = stripped.clone().next().unwrap_or(registers.pc);
            registers.pc =
                stripped.find(|&pc| !matches!(locate(pc), Code::Unmapped)).unwrap_or(widest);
            code = locate(registers.pc);
        }
        Frame { registers, is_return, is_chained: false, code }
    }
}
