//! Times the stretches in which a CPU has interrupts off.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use super::machine::Machine;
use super::results::Results;
use super::step::Step;
use crate::{IS_RECORDING, lock};

pub struct StretchTimer {
    results: &'static Mutex<Results>,
    current: Option<Stretch>,
}

struct Stretch {
    /// The instruction that turned them off, or a handler's first.
    began: u64,
    clock: u64,
    is_recorded: bool,
}

impl StretchTimer {
    pub fn new(results: &'static Mutex<Results>) -> Self {
        Self { results, current: None }
    }

    /// Called as `step` starts, after `last` has run to its end.
    pub fn visit(
        &mut self,
        last: Option<&Step>,
        is_trap: bool,
        step: &Step,
        now: u64,
        machine: &mut Machine,
    ) {
        let masking = last.filter(|last| last.plan.may_mask || last.plan.may_unmask);
        if is_trap {
            // An interrupt that has been waiting is taken as soon as it can be.
            if let Some(last) = masking.filter(|last| last.plan.may_unmask)
                && !machine.were_interrupts_off()
            {
                self.end(last.last_address(), now);
            }
            if machine.are_interrupts_off() == Some(true) {
                self.begin(step.start(), now);
            }
        } else if let Some(last) = masking {
            match machine.are_interrupts_off() {
                Some(true) => self.begin(last.last_address(), now),
                _ => self.end(last.last_address(), now),
            }
        }
        if let Some(count) = step.plan.masks_after {
            self.begin(step.address(count - 1), now + count);
        }
    }

    fn begin(&mut self, began: u64, clock: u64) {
        self.current.get_or_insert(Stretch {
            began,
            clock,
            is_recorded: IS_RECORDING.load(Relaxed),
        });
    }

    fn end(&mut self, ended: u64, now: u64) {
        if let Some(Stretch { began, clock, is_recorded: true }) = self.current.take() {
            lock(self.results).stretch(began, ended, now.saturating_sub(clock));
        }
    }
}
