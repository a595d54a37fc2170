//! Tells the plugin what each new block of code does, so that it can follow calls.

use kernray_model::{Arch, Family, LinkAddress, RuntimeAddress, Shift};
use kernray_symbols::live::{Mark, Watched};
use kernray_symbols::{BlockEffect, Exit, Masking, StackEffect};

use super::wire::{self, BlockCode, Entry, Flow, Following, Plan, Reload, Shows};
use crate::vm::{Error, Result};

pub struct Planner {
    pub watched: Watched,
    arch: Arch,
}

impl Planner {
    pub fn new(watched: Watched, arch: Arch) -> Self {
        Self { watched, arch }
    }

    /// `None` if there is nothing to follow.
    pub fn following(&self) -> Option<Following> {
        let Watched { start, stop, interrupts_off, .. } = &self.watched;
        let family = match self.arch.family {
            Family::X86 => wire::Family::X86,
            Family::Arm => wire::Family::Arm,
            Family::RiscV => wire::Family::RiscV,
            _ => wire::Family::Other,
        };
        let [start_call, stop_call] = [start, stop].map(|it| it.as_ref().map_or(0, |it| it.call));
        let (word, has_stretches) = (u64::from(self.arch.bits / 8), *interrupts_off);
        (self.watched.measures() || self.watched.has_marks()).then_some(Following {
            family,
            word,
            start_call,
            stop_call,
            has_stretches,
        })
    }

    /// Fails unless QEMU shows all that following takes.
    pub fn check(&self, shows: Shows) -> Result<()> {
        let Some(following) = self.following() else { return Ok(()) };
        let why = if !shows.cpu {
            "this QEMU does not tell its CPUs apart when they share a thread; give it one CPU, or \
             leave out -icount and thread=single"
        } else if self.watched.measures() && following.family == wire::Family::Other {
            "calls and interrupts are measured only on x86, ARM and RISC-V"
        } else if self.watched.measures() && !shows.registers {
            "this QEMU shows a plugin no registers, without which calls and interrupts cannot be \
             followed; use QEMU 9.2 or later"
        } else if following.has_stretches && !shows.interrupt_mask {
            "this QEMU does not show a plugin whether this machine's interrupts are off; use QEMU \
             9.2 or later"
        } else {
            return Ok(());
        };
        Err(Error::Unsupported(why.into()))
    }

    /// `shift` is the kernel's, if the block is in it. `function_at` gives a function's start.
    pub fn plan(
        &self,
        code: &BlockCode,
        shift: Option<Shift>,
        function_at: impl Fn(RuntimeAddress) -> Option<RuntimeAddress>,
    ) -> Plan {
        let BlockEffect { exit, target, falls_through, stack, masking } =
            BlockEffect::of(self.arch, code.is_thumb, code.start, &code.instructions);
        let entry = |address| self.entry_at(shift?.undo(RuntimeAddress(address)));
        let (mut entries, mut reload) = (Vec::new(), None::<Reload>);
        let (mut moves, mut lowest, mut last, mut next) = (0, 0, code.start, code.start);
        for (index, (bytes, effect)) in (0..).zip(code.instructions.iter().zip(stack)) {
            (last, next) = (next, next.wrapping_add(bytes.len() as u64));
            entries.extend(entry(last).map(|entry| Entry { index, moves, ..entry }));
            match (effect, &mut reload) {
                (StackEffect::Moves(by), None) => moves += by,
                (StackEffect::Moves(by), Some(reload)) => reload.moves_after += by,
                (_, before) => {
                    let is_from_frame =
                        effect == StackEffect::Restored && before.is_none_or(|it| it.is_from_frame);
                    let instructions_after = code.instructions.len() as u64 - index - 1;
                    reload = Some(Reload { is_from_frame, instructions_after, moves_after: 0 });
                }
            }
            lowest = lowest.min(moves);
        }
        let position = |kind| masking.iter().position(|&it| it == Some(kind));
        let position = |kind| position(kind).filter(|_| self.watched.interrupts_off);
        let leaves_trap = exit == Exit::TrapReturn && self.watched.interrupts_off;
        Plan {
            flow: match exit {
                Exit::Jump => Flow::Jump,
                Exit::Call => Flow::Call,
                Exit::Return => Flow::Return,
                Exit::TrapReturn => Flow::TrapReturn,
            },
            target,
            falls_through,
            function: shift.and_then(|_| function_at(RuntimeAddress(last))).map_or(0, |it| it.0),
            targets_entry: target.and_then(entry).is_some(),
            entries,
            moves,
            lowest,
            reload,
            masks_after: position(Masking::Masks).map(|index| index as u64 + 1),
            may_mask: position(Masking::MayMask).is_some(),
            may_unmask: position(Masking::MayUnmask).is_some() || leaves_trap,
        }
    }

    fn entry_at(&self, address: LinkAddress) -> Option<Entry> {
        let Watched { spans, start, stop, .. } = &self.watched;
        let span = spans.binary_search_by_key(&address, |it| it.0).ok().map(|index| index as u32);
        let is_at = |mark: &Mark| mark.addresses.binary_search(&address).is_ok();
        let [starts, stops] = [start, stop].map(|mark| mark.as_ref().is_some_and(is_at));
        (span.is_some() || starts || stops).then_some(Entry {
            index: 0,
            moves: 0,
            span,
            starts,
            stops,
        })
    }
}
