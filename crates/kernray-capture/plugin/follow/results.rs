//! Sums what is measured, so that its size does not grow with the number of calls.

use std::collections::BTreeMap;
use std::mem;
use std::time::Instant;

use super::task::{Absences, Call};
use crate::qemu::Cpu;
use crate::wire::{Function, Measured, SingleCall, Stretches};

/// How many calls of one function are kept one by one, and of all together. The rest are summed.
const SINGLE_CALLS: u64 = 10_000;
const ALL_SINGLE_CALLS: usize = 500_000;

pub struct Results {
    start: Instant,
    functions: BTreeMap<u32, Sums>,
    calls: Vec<SingleCall>,
    stretches: BTreeMap<(u64, u64), Stretches>,
}

/// As in [`Function`].
#[derive(Default)]
struct Sums {
    address: u64,
    callers: BTreeMap<u64, u64>,
    lengths: BTreeMap<(Cpu, u64), u64>,
    returned: u64,
    interrupted: u64,
    left_out: u64,
}

impl Results {
    pub fn new() -> Self {
        let (functions, calls, stretches) = Default::default();
        Self { start: Instant::now(), functions, calls, stretches }
    }

    /// Returns the time, if the call may be kept by itself.
    pub fn called(&mut self, span: u32, address: u64, caller: u64) -> u64 {
        let sums =
            self.functions.entry(span).or_insert_with(|| Sums { address, ..Sums::default() });
        *sums.callers.entry(caller).or_default() += 1;
        if sums.returned < SINGLE_CALLS { self.start.elapsed().as_nanos() as u64 } else { 0 }
    }

    pub fn returned(&mut self, call: &Call, cpu: Cpu, length: u64, absences: Absences, depth: u32) {
        let Some(sums) = self.functions.get_mut(&call.span) else { return };
        sums.returned += 1;
        sums.interrupted += u64::from(absences.count > 0);
        sums.left_out += absences.instructions;
        if sums.returned <= SINGLE_CALLS && self.calls.len() < ALL_SINGLE_CALLS {
            self.calls.push(SingleCall { span: call.span, cpu, time: call.time, length, depth });
        } else {
            *sums.lengths.entry((cpu, length)).or_default() += 1;
        }
    }

    pub fn stretch(&mut self, began: u64, ended: u64, length: u64) {
        let none = Stretches { began, ended, count: 0, total: 0, longest: 0 };
        let all = self.stretches.entry((began, ended)).or_insert(none);
        (all.count, all.total, all.longest) =
            (all.count + 1, all.total + length, all.longest.max(length));
    }

    pub fn take(&mut self) -> Measured {
        let Self { functions, calls, stretches, .. } = mem::replace(self, Self::new());
        let function = |(span, sums)| {
            let Sums { address, callers, lengths, returned, interrupted, left_out } = sums;
            let (callers, lengths) = (Vec::from_iter(callers), Vec::from_iter(lengths));
            Function { span, address, callers, lengths, returned, interrupted, left_out }
        };
        let functions = functions.into_iter().map(function).collect();
        Measured { functions, calls, stretches: stretches.into_values().collect() }
    }
}
