//! Follows one CPU through calls, traps and task switches.
//!
//! A call ends when a return arrives at its return address, with the stack pointer back where it was.
//! A trap shows as a block that the last one does not lead to.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use super::Shared;
use super::machine::Machine;
use super::step::{Attention, Step};
use super::stretch::StretchTimer;
use super::task::{Absences, Call, Detour, Suspension, Task};
use crate::lock;
use crate::qemu::Cpu;
use crate::wire::{Entry, Flow, Reload};

/// On the M profile a handler returns as a function does, to an address from here on.
const EXC_RETURN: u64 = 0xffff_ff00;

pub struct Follower {
    shared: &'static Shared,
    cpu: Cpu,
    machine: Machine,
    task: Task,
    /// The instructions that this CPU has run.
    now: u64,
    /// The last block may have ended a call, or changed tasks.
    is_unsettled: bool,
    /// On the M profile, where any return may be the one from a trap.
    is_in_handler: bool,
    stretches: Option<StretchTimer>,
}

/// How a CPU came to a block.
#[derive(Clone, Copy)]
enum Arrival {
    Trap,
    /// It goes on with a block that was cut short.
    Again,
    From(&'static Step),
}

impl Follower {
    pub fn new(shared: &'static Shared, cpu: Cpu, machine: Machine) -> Self {
        let stretches = shared.asked.has_stretches.then(|| StretchTimer::new(&shared.results));
        let (task, now, is_unsettled, is_in_handler) = Default::default();
        Self { shared, cpu, machine, task, now, is_unsettled, is_in_handler, stretches }
    }

    /// Called as `step` starts. Other blocks may have run unseen, of which `last` was the last.
    pub fn visit(
        &mut self,
        last: Option<&'static Step>,
        step: &'static Step,
        now: u64,
    ) -> Attention {
        self.now = now;
        self.shared.clock_of(self.cpu).store(now, Relaxed);
        let is_trap = last.is_none_or(|last| self.is_trap(last, step));
        if let Some(stretches) = &mut self.stretches {
            let completed = last.filter(|_| !self.task.is_cut);
            stretches.visit(completed, is_trap, step, now, &mut self.machine);
        }
        let arrival = match last {
            None => Arrival::Trap,
            Some(last) if is_trap => self.interrupt(last),
            Some(last) if self.is_unsettled => self.settle(last, step),
            Some(last) => Arrival::From(last),
        };
        if !matches!(arrival, Arrival::Again) {
            step.plan.entries.iter().for_each(|entry| self.enter(entry, step, arrival));
        }
        self.run(step)
    }

    pub fn cut_short(&mut self) -> Attention {
        (self.task.is_cut, self.is_unsettled) = (true, true);
        Attention::Next
    }

    fn is_trap(&mut self, last: &Step, step: &Step) -> bool {
        let is_inside = || last.instructions_from(step.start()).is_some();
        if self.task.is_cut {
            return !is_inside();
        } else if last.leads_to(step.start()) {
            return false;
        } else if step.is_vector.load(Relaxed) {
            return true;
        } else if !last.may_lead_to(step.start()) && !is_inside() {
            step.is_vector.store(true, Relaxed);
            return true;
        }
        // The first trap of its kind may come just after a branch that could lead anywhere.
        let is_in_doubt = !step.is_expected
            && last.plan.target.is_none()
            && last.plan.reload.is_none()
            && self.task.is_watched()
            && !self.ends_handler(last);
        match self.machine.traps_move_stack() {
            _ if !is_in_doubt => false,
            true => self.machine.stack_pointer() != self.task.stack,
            false => {
                last.plan.flow == Flow::Return && self.machine.is_vector_after_return(step.start())
            }
        }
    }

    /// Applies what is known of a block before it runs, and says how closely to watch the next.
    fn run(&mut self, step: &Step) -> Attention {
        let (plan, task) = (&step.plan, &mut self.task);
        if plan.may_switch() && !task.is_watched() {
            task.stack = self.machine.stack_pointer();
        }
        task.lowest = task.stack.wrapping_add_signed(plan.lowest);
        task.stack = task.stack.wrapping_add_signed(plan.moves);
        if let Some(detour) = &mut task.detour {
            // Only a switch leaves its function without taking its stack pointer back.
            let has_left =
                plan.flow == Flow::Return && (!detour.has_called || task.stack > detour.stack);
            detour.has_called |= plan.flow == Flow::Call;
            if let Some(ended) = task.detour.take_if(|_| has_left && plan.reload.is_none()) {
                self.shared.suspended.add(ended.first);
            }
        }
        let is_back = |call: &Call| {
            task.stack >= call.stack.saturating_add(self.machine.pushed())
                || plan.function == call.function
        };
        let has_others = !self.shared.suspended.is_empty();
        let may_leave_handler = self.is_in_handler && task.calls.is_empty();
        self.is_unsettled = plan.flow == Flow::TrapReturn
            || plan.may_switch() && has_others
            || plan.reload.is_some() && task.is_watched()
            || plan.may_return() && (may_leave_handler || task.calls.last().is_some_and(is_back));
        let is_masking = self.stretches.is_some() && (plan.may_mask || plan.may_unmask);
        if self.is_unsettled || is_masking || task.detour.as_ref().is_some_and(|it| !it.has_called)
        {
            Attention::Next
        } else if task.is_watched() || may_leave_handler {
            Attention::InCall
        } else {
            Attention::Resting
        }
    }

    fn enter(&mut self, entry: &Entry, step: &Step, arrival: Arrival) {
        let function = step.address(entry.index);
        let (flow, after) = match arrival {
            _ if entry.index > 0 => (Some(Flow::Jump), function),
            // A jump from inside the function is a loop.
            Arrival::From(last)
                if last.plan.flow == Flow::Jump && last.plan.function == function =>
            {
                return;
            }
            Arrival::From(last) => (Some(last.plan.flow), last.end),
            Arrival::Trap | Arrival::Again => (None, 0),
        };
        let is_recorded = self.shared.admits(entry);
        let Some(span) = entry.span.filter(|_| is_recorded) else { return };

        let at_start = self.machine.stack_pointer();
        let (stack, is_called) =
            (at_start.wrapping_add_signed(entry.moves), flow == Some(Flow::Call));
        let return_address = flow
            .map(|_| if is_called { after } else { self.machine.return_address(stack) })
            .filter(|&address| !self.shared.is_m_profile || address < EXC_RETURN);
        let caller = match flow {
            Some(Flow::Call | Flow::Jump) => after,
            // A task's first function has a return address that no call left.
            _ => return_address.filter(|&it| self.shared.steps.is_return_address(it)).unwrap_or(0),
        };
        let time = lock(&self.shared.results).called(span, function, caller);

        let task = &mut self.task;
        let is_gone = |call: &mut Call| {
            call.stack < stack
                || call.stack == stack && is_called && call.return_address == return_address
        };
        while task.calls.pop_if(is_gone).is_some() {}
        let (clock, absences) =
            ((self.now + entry.index).wrapping_sub(task.clock_offset), task.absences);
        task.calls.push(Call {
            span,
            function,
            stack,
            clock,
            absences,
            time,
            return_address,
            is_called,
        });
        task.stack = at_start;
    }

    fn interrupt(&mut self, last: &'static Step) -> Arrival {
        self.is_in_handler = self.shared.is_m_profile;
        if !self.task.is_cut && self.ends_handler(last) {
            self.end_handler(last);
            self.suspend(None, self.now);
        } else {
            if self.task.calls.is_empty() && !self.task.is_cut {
                self.shared.suspended.add_jump(last);
            }
            self.task.stack_at_trap =
                last.plan.may_switch().then(|| self.machine.interrupted_stack()).flatten();
            self.suspend(Some(last), self.now);
        }
        Arrival::Trap
    }

    /// Finds out what `last` has done, now that it has led to `step`.
    fn settle(&mut self, mut last: &'static Step, step: &Step) -> Arrival {
        let (next, stack) = (step.start(), self.machine.stack_pointer());
        let mut is_again = self.task.is_cut;
        let may_be_trap_return = self.is_in_handler && self.task.calls.is_empty();
        if !is_again && !last.leads_to(next) && (may_be_trap_return || self.ends_handler(last)) {
            self.end_handler(last);
            let was_in_handler = self.is_in_handler;
            self.is_in_handler = was_in_handler && self.machine.is_in_handler();
            let is_sure =
                last.plan.flow == Flow::TrapReturn || was_in_handler != self.is_in_handler;
            match self.return_from_trap(is_sure, stack, step) {
                Some(interrupted) => last = interrupted,
                None if !is_sure => {}
                None => {
                    self.follow_stack(stack, self.now, last);
                    self.task.stack = stack;
                    return Arrival::From(self.shared.suspended.take_jump(next).unwrap_or(last));
                }
            }
            is_again = self.task.is_cut || self.take_back_unrun(last, next);
        }
        if !is_again {
            let mut has_stayed = false;
            if let Some(Reload { instructions_after, moves_after, .. }) = last.plan.reload {
                let reloaded = stack.wrapping_add_signed(moves_after.wrapping_neg());
                has_stayed = self.follow_stack(reloaded, self.now - instructions_after, last);
            }
            if last.plan.may_return() && !last.leads_to(next) {
                self.return_to(next, stack, has_stayed && last.plan.may_switch());
            }
        }
        let task = &mut self.task;
        task.absences = task.absences + mem::take(&mut task.latest_absences);
        (task.stack, task.is_cut) = (stack, false);
        if is_again { Arrival::Again } else { Arrival::From(last) }
    }

    /// Resumes the task that a trap returns to, if it is watched, and returns its last block.
    fn return_from_trap(
        &mut self,
        is_sure: bool,
        stack: u64,
        step: &Step,
    ) -> Option<&'static Step> {
        let suspended = &self.shared.suspended;
        let unsettled = || {
            let may_be_any = is_sure && !suspended.is_empty();
            let return_address = may_be_any.then(|| self.machine.return_address(stack))?;
            suspended.take_unsettled(self.cpu, stack, return_address, step)
        };
        let found = suspended.take_interrupted(stack, step).or_else(unsettled)?;
        let interrupted = found.interrupted;
        self.suspend(None, self.now);
        self.resume(found, self.now);
        interrupted
    }

    /// A fault leaves the rest of its block unrun. Returns whether that is what happened.
    fn take_back_unrun(&mut self, last: &Step, next: u64) -> bool {
        // A recursive function's epilogue returns to its own start.
        let is_completed =
            last.leads_to(next) || last.plan.target.is_none() && next == last.start();
        let unrun = last.instructions_from(next).filter(|_| !is_completed);
        self.task.clock_offset = self.task.clock_offset.wrapping_add(unrun.unwrap_or(0));
        unrun.is_some()
    }

    /// The stack pointer became `stack` at a time, in `last`. Returns whether the task is the same.
    fn follow_stack(&mut self, stack: u64, time: u64, last: &Step) -> bool {
        if self.task.extent(self.machine.pushed()).is_some_and(|extent| extent.contains(&stack)) {
            return true;
        }
        let (plan, suspended) = (&last.plan, &self.shared.suspended);
        let is_where_it_began = |detour: &Detour| detour.function == plan.function;
        if let Some(detour) = self.task.detour.take_if(|it| it.first.owns(stack)) {
            if is_where_it_began(&detour) {
                self.come_back(detour.first);
            } else {
                self.switch_to(Some(detour.first), time);
            }
            return false;
        }
        let other = suspended.take_switched(stack);
        let is_leaving =
            plan.flow == Flow::TrapReturn || plan.flow == Flow::Return && plan.may_switch();
        let earlier = self.task.detour.take_if(|it| is_where_it_began(it) && plan.may_switch());
        if other.is_some() || is_leaving {
            // This function switches tasks, so that is what it did before.
            earlier.into_iter().for_each(|detour| suspended.add(detour.first));
            self.switch_to(other, time);
        } else if let Some(detour) = earlier {
            self.task.detour = Some(Box::new(Detour { stack, ..*detour }));
        } else if plan.may_switch() && self.task.is_watched() {
            let (first, has_called) = (self.put_aside(None, time), plan.flow == Flow::Call);
            let detour = Detour { first, function: plan.function, stack, has_called };
            (self.task.detour, self.task.clock_offset) = (Some(Box::new(detour)), time);
        }
        false
    }

    /// `None` for a task that is not watched.
    fn switch_to(&mut self, other: Option<Suspension>, time: u64) {
        self.suspend(None, time);
        if let Some(other) = other {
            self.resume(other, time);
            self.task.absences = self.task.absences + mem::take(&mut self.task.latest_absences);
        }
    }

    /// Ends a detour, of which the task that it began in was never absent.
    fn come_back(&mut self, Suspension { task, clock, .. }: Suspension) {
        let detour = mem::replace(&mut self.task, task);
        let task = &mut self.task;
        task.clock_offset = task.clock_offset.wrapping_add(detour.clock_offset.wrapping_sub(clock));
        task.absences = task.absences + detour.absences;
        task.latest_absences = task.latest_absences + detour.latest_absences;
    }

    /// Ends the calls that return to an address, and drops those that it leaves behind.
    fn return_to(&mut self, address: u64, stack: u64, is_long_jump: bool) {
        while let Some(call) = self.task.calls.last()
            && let Some(return_address) = call.return_address
            && call.stack.saturating_add(self.machine.pushed()) <= stack
        {
            if return_address == address {
                self.end_call();
            } else if call.stack < stack || is_long_jump {
                self.task.calls.pop();
            } else {
                // A function without a frame has called another, and this is that one's return.
                break;
            }
        }
    }

    fn ends_handler(&self, last: &Step) -> bool {
        let is_its_end = |call: &Call| {
            call.return_address.is_none()
                && (self.task.stack >= call.stack || last.plan.function == call.function)
        };
        match last.plan.flow {
            Flow::TrapReturn => true,
            Flow::Return => self.shared.is_m_profile && self.task.calls.iter().any(is_its_end),
            Flow::Jump | Flow::Call => false,
        }
    }

    /// Ends the calls that return by returning from the trap.
    fn end_handler(&mut self, last: &Step) {
        let is_in_handler = |detour: &mut Box<Detour>| {
            detour.first.task.calls.iter().any(|call| call.return_address.is_none())
        };
        if last.plan.flow == Flow::TrapReturn
            && let Some(detour) = self.task.detour.take_if(is_in_handler)
        {
            self.come_back(detour.first);
        }
        let ends = |call: &Call| {
            call.return_address.is_none() || !call.is_called && call.function == last.plan.function
        };
        while let Some(index) = self.task.calls.iter().rposition(ends) {
            self.task.calls.truncate(index + 1);
            self.end_call();
        }
    }

    fn end_call(&mut self) {
        let task = &mut self.task;
        let Some(call) = task.calls.pop() else { return };
        let length = self.now.wrapping_sub(task.clock_offset).wrapping_sub(call.clock);
        let (absences, depth) = (task.absences - call.absences, task.calls.len() as u32);
        lock(&self.shared.results).returned(&call, self.cpu, length, absences, depth);
    }

    /// Leaves a new task running. One that is not watched is forgotten, unless it is changing stacks.
    fn suspend(&mut self, interrupted: Option<&'static Step>, time: u64) {
        let suspension = self.put_aside(interrupted, time);
        if suspension.extent.is_some() || interrupted.is_some_and(|last| last.plan.may_switch()) {
            self.shared.suspended.add(suspension);
        }
    }

    fn put_aside(&mut self, interrupted: Option<&'static Step>, time: u64) -> Suspension {
        let (extent, task) = (self.task.extent(self.machine.pushed()), mem::take(&mut self.task));
        Suspension { task, extent, interrupted, cpu: self.cpu, clock: time }
    }

    fn resume(&mut self, Suspension { mut task, cpu, clock, .. }: Suspension, time: u64) {
        let there = if cpu == self.cpu { time } else { self.shared.clock_of(cpu).load(Relaxed) };
        let absence = Absences { count: 1, instructions: there.saturating_sub(clock) };
        task.latest_absences = task.latest_absences + absence;
        task.clock_offset = task.clock_offset.wrapping_add(time.wrapping_sub(clock));
        self.task = task;
    }
}
