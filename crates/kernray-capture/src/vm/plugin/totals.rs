//! How often each instruction ran.

use kernray_formats::stream::wire::Mode;
use kernray_formats::stream::{Exact, Total};
use kernray_model::RuntimeAddress;
use rustc_hash::FxHashMap;

use super::wire::BlockCount;
use crate::vm::{Recorder, Result};

/// No instruction is longer.
const LONGEST_STEP: u64 = 15;
const MOST_STEPS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instruction {
    pub cpu: u32,
    /// 0 unless it is in a program.
    pub space: u64,
    pub address: RuntimeAddress,
}

#[derive(Default)]
pub struct Totals(FxHashMap<Instruction, i64>);

impl Totals {
    /// `each` gets an instruction of the block with its new total.
    pub fn add(
        &mut self,
        cpu: u32,
        space: u64,
        block: &BlockCount,
        mut each: impl FnMut(Instruction, u64),
    ) {
        for address in block.addresses.iter().copied().map(RuntimeAddress) {
            let instruction = Instruction { cpu, space, address };
            let total = self.0.entry(instruction).or_default();
            *total += block.count;
            each(instruction, (*total).max(0) as u64);
        }
    }

    /// Those that ran, in order.
    pub fn sorted(self) -> Vec<(Instruction, u64)> {
        let ran = self.0.into_iter().filter(|(_, total)| *total > 0);
        let mut all = Vec::from_iter(ran.map(|(instruction, total)| (instruction, total as u64)));
        all.sort_unstable();
        all
    }
}

/// Neighbours with the same total share a record.
pub fn record(sorted: &[(Instruction, u64)], recorder: &mut Recorder) -> Result<()> {
    let step = |from: &Instruction, to: &Instruction| to.address.0.wrapping_sub(from.address.0);
    let are_alike = |(one, count): &(Instruction, u64), (next, same): &(Instruction, u64)| {
        (one.cpu, one.space, count) == (next.cpu, next.space, same)
            && step(one, next) <= LONGEST_STEP
    };
    let mut steps = Vec::new();
    for run in sorted.chunk_by(are_alike).flat_map(|run| run.chunks(MOST_STEPS)) {
        let (Instruction { cpu, space, address }, count) = run[0];
        let mode = match space {
            1.. => Mode::User,
            0 if recorder.bindings().is_privileged(address) => Mode::Kernel,
            0 => Mode::Unknown,
        };
        steps.clear();
        steps.extend(run.windows(2).map(|pair| step(&pair[0].0, &pair[1].0) as u8));
        let total = Total { cpu, space, mode, count, address: address.0, steps: &steps };
        recorder.write(|writer| writer.exact(&Exact::Total(total)))?;
    }
    Ok(())
}
