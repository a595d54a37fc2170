//! How often each instruction ran.

use kernray_formats::stream::wire::Mode;
use kernray_formats::stream::{Exact, Total};
use kernray_model::RuntimeAddress;

use super::wire::BlockCount;
use crate::vm::{Recorder, Result};

/// No instruction is longer.
const LONGEST_STEP: u64 = 15;
const MOST_STEPS: usize = 4096;
const MOST_UNSUMMED: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instruction {
    pub cpu: u32,
    /// 0 unless it is in a program.
    pub space: u64,
    pub address: RuntimeAddress,
}

impl Instruction {
    pub fn all_in(block: &BlockCount, cpu: u32, space: u64) -> impl Iterator<Item = Self> {
        block.addresses.iter().map(move |&at| Self { cpu, space, address: RuntimeAddress(at) })
    }
}

/// Blocks are reported in order of address, so sorting sums them faster than hashing would.
#[derive(Default)]
pub struct Totals {
    counts: Vec<(Instruction, i64)>,
    /// How many were left by the last summing.
    summed: usize,
}

impl Totals {
    pub fn add(&mut self, cpu: u32, space: u64, block: &BlockCount) {
        self.counts.extend(Instruction::all_in(block, cpu, space).map(|it| (it, block.count)));
        if self.counts.len() > 2 * self.summed + MOST_UNSUMMED {
            self.sum();
        }
    }

    fn sum(&mut self) {
        self.counts.sort_by_key(|&(instruction, _)| instruction);
        self.counts.dedup_by(|(next, count), (instruction, total)| {
            let is_same = next == instruction;
            *total += if is_same { *count } else { 0 };
            is_same
        });
        self.summed = self.counts.len();
    }

    /// Those that ran, in order.
    pub fn sorted(mut self) -> Vec<(Instruction, u64)> {
        self.sum();
        let ran = self.counts.into_iter().filter(|(_, total)| *total > 0);
        ran.map(|(instruction, total)| (instruction, total as u64)).collect()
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
