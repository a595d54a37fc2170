//! Tasks and their open calls.
//!
//! Nothing is known of the kernel, so a task is known by its stack: one with open calls owns the
//! addresses from its stack pointer up to its outermost call's. Whoever takes up a stack pointer
//! there, by a reload or by returning from a trap, is that task.

use std::ops::{Add, RangeInclusive, Sub};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::step::Step;
use crate::lock;
use crate::qemu::Cpu;
use crate::wire::Flow;

/// Tasks end without a word, so the oldest are forgotten.
const MAX_SUSPENDED: usize = 16_384;
const MAX_JUMPS: usize = 16;

/// A thread of the kernel, or one run of a trap's handler.
#[derive(Default)]
pub struct Task {
    /// Outermost first.
    pub calls: Vec<Call>,
    /// The CPU's clock less this is the task's own, which stands still while it is suspended.
    pub clock_offset: u64,
    pub absences: Absences,
    /// Those since its last block ran, which do not count for a call that returned in that block.
    pub latest_absences: Absences,
    /// The stack pointer after its last block, or just before a reload in it; and the lowest in it.
    /// They are followed only while it is watched.
    pub stack: u64,
    pub lowest: u64,
    /// The stack pointer at its latest trap, if that came after a reload and the machine shows it.
    pub stack_at_trap: Option<u64>,
    /// Its last block was abandoned, and has been taken off the clock.
    pub is_cut: bool,
    pub detour: Option<Box<Detour>>,
}

/// A task has taken a stack pointer that is nobody's. It may have switched to a task without calls, or
/// be the same: with a frame that has grown, or on a stack for interrupts. What runs is a task of its
/// own meanwhile, and is added to the first if it comes back.
pub struct Detour {
    pub first: Suspension,
    /// Where it began, and the new stack pointer.
    pub function: u64,
    pub stack: u64,
    pub has_called: bool,
}

pub struct Call {
    pub span: u32,
    pub function: u64,
    /// At its first instruction.
    pub stack: u64,
    pub clock: u64,
    pub absences: Absences,
    pub time: u64,
    /// `None` for a trap's handler.
    pub return_address: Option<u64>,
    /// It was reached by a call, and not by a jump.
    pub is_called: bool,
}

/// How often a task was suspended, and how many instructions the CPU that it left ran meanwhile.
#[derive(Clone, Copy, Default)]
pub struct Absences {
    pub count: u64,
    pub instructions: u64,
}

impl Task {
    pub fn is_watched(&self) -> bool {
        !self.calls.is_empty() || self.detour.is_some()
    }

    /// `pushed` is what a call puts on the stack.
    pub fn extent(&self, pushed: u64) -> Option<RangeInclusive<u64>> {
        let outermost = self.calls.first().map(|call| call.stack.saturating_add(pushed));
        let top = outermost.max(self.detour.as_ref().map(|detour| detour.stack))?;
        Some(self.lowest.min(self.stack)..=top.max(self.stack))
    }
}

pub struct Suspension {
    pub task: Task,
    pub extent: Option<RangeInclusive<u64>>,
    /// The block after or in which a trap came. `None` if the task gave up its stack.
    pub interrupted: Option<&'static Step>,
    pub cpu: Cpu,
    pub clock: u64,
}

/// Shared by all CPUs, since a task may go on on another.
#[derive(Default)]
pub struct Suspended {
    /// The latest last.
    all: Mutex<Vec<Suspension>>,
    count: AtomicUsize,
    /// Jumps to watched functions that a trap came after, in tasks with no calls.
    jumps: Mutex<Vec<&'static Step>>,
}

impl Suspended {
    pub fn is_empty(&self) -> bool {
        self.count.load(Relaxed) == 0
    }

    pub fn add(&self, new: Suspension) {
        let outermost = |it: &Suspension| it.task.calls.first().map(|it| (it.stack, it.function));
        let mut all = lock(&self.all);
        // A task that ended in a call has left its stack to this one.
        all.retain(|old| outermost(&new).is_none() || outermost(old) != outermost(&new));
        if all.len() == MAX_SUSPENDED {
            all.remove(0);
        }
        all.push(new);
        self.count.store(all.len(), Relaxed);
    }

    /// Of the wanted ones, the latest of those that rank lowest.
    fn take_best(&self, rank: impl Fn(&Suspension) -> Option<u64>) -> Option<Suspension> {
        if self.is_empty() {
            return None;
        }
        let mut all = lock(&self.all);
        let ranked =
            all.iter().enumerate().rev().filter_map(|(index, it)| Some((index, rank(it)?)));
        let (index, _) = ranked.min_by_key(|(_, rank)| *rank)?;
        self.count.store(all.len() - 1, Relaxed);
        Some(all.remove(index))
    }

    fn take(&self, is_wanted: impl Fn(&Suspension) -> bool) -> Option<Suspension> {
        self.take_best(|it| is_wanted(it).then_some(0))
    }

    /// The task that gave up this stack.
    pub fn take_switched(&self, stack: u64) -> Option<Suspension> {
        self.take(|it| it.interrupted.is_none() && it.owns(stack))
    }

    /// The task that a trap returns to. After a fault that may be anywhere in the function.
    pub fn take_interrupted(&self, stack: u64, next: &Step) -> Option<Suspension> {
        let goes_on = |last: &Step| {
            last.may_lead_to(next.start())
                || last.instructions_from(next.start()).is_some()
                || last.plan.function != 0 && last.plan.function == next.plan.function
        };
        self.take(|it| {
            it.interrupted.is_some_and(goes_on) && (it.owns(stack) || it.may_be_back_at(stack))
        })
    }

    /// A task that was interrupted just as it had reloaded its stack pointer, which nobody has seen.
    /// The place alone does not tell it from a task that is not watched: both may call one function.
    pub fn take_unsettled(
        &self,
        cpu: Cpu,
        stack: u64,
        return_address: u64,
        next: &Step,
    ) -> Option<Suspension> {
        self.take_best(|it| {
            let last = it.interrupted.filter(|last| last.plan.may_switch())?;
            let ends_detour = |detour: &Detour| detour.function == last.plan.function;
            let is_anywhere =
                last.plan.target.is_none() && !it.task.detour.as_deref().is_some_and(ends_detour);
            let goes_on = last.leads_to(next.start()) || is_anywhere && it.cpu == cpu;
            let is_same = match it.task.stack_at_trap {
                Some(at_trap) => at_trap == stack,
                None => !last.has_called(next.start()) || return_address == last.end,
            };
            (goes_on && is_same).then(|| it.task.stack.abs_diff(stack))
        })
    }

    pub fn add_jump(&self, jump: &'static Step) {
        if jump.plan.targets_entry && jump.plan.flow == Flow::Jump {
            let mut jumps = lock(&self.jumps);
            let excess = jumps.len().saturating_sub(MAX_JUMPS);
            jumps.drain(..excess);
            jumps.push(jump);
        }
    }

    /// The jump that a trap came after, if it returns to where that leads.
    pub fn take_jump(&self, address: u64) -> Option<&'static Step> {
        let mut jumps = lock(&self.jumps);
        let index = jumps.iter().rposition(|jump| jump.leads_to(address))?;
        Some(jumps.remove(index))
    }
}

impl Suspension {
    /// Whether it was interrupted just after a reload that may have ended its detour there.
    fn may_be_back_at(&self, stack: u64) -> bool {
        self.interrupted.is_some_and(|last| last.plan.reload.is_some())
            && self.task.detour.as_ref().is_some_and(|detour| detour.first.owns(stack))
    }

    pub fn owns(&self, stack: u64) -> bool {
        self.extent.as_ref().is_some_and(|extent| extent.contains(&stack))
    }
}

impl Add for Absences {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            instructions: self.instructions + other.instructions,
        }
    }
}

impl Sub for Absences {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            count: self.count - other.count,
            instructions: self.instructions - other.instructions,
        }
    }
}
