//! Turns exact counts of instructions into samples whose weights stay exact.
//!
//! An instruction gets a sample each time it has run for another period. At the end, what is left
//! is pooled for each function, with a last sample that weighs less. So a function's weights add up to
//! its count, the numbers of samples, which flame graphs go by, stay in proportion, and neither
//! depends on when the counts were reported.

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;

use kernray_model::Mode;
use kernray_model::unwind::{CopiedStack, Registers};
use kernray_model::{Arch, RuntimeAddress};
use rustc_hash::FxHashMap;

use super::totals::Instruction;
use super::wire::{BlockCount, CODE_LEN};
use crate::vm::{Cpu, Recorder, Result};

pub struct Counts {
    period: u64,
    progress: FxHashMap<Instruction, Progress>,
}

#[derive(Default)]
struct Progress {
    runs: i64,
    samples: u64,
}

/// Instructions of one function, and one that stands for them.
#[derive(Clone, Copy, Debug)]
pub struct WeightedSample {
    at: Instruction,
    instructions: u64,
    is_known: bool,
}

/// The extent of the function at an address of a space.
type FunctionAt<'a> = &'a dyn Fn(u64, RuntimeAddress) -> Option<Range<RuntimeAddress>>;

impl Counts {
    pub fn new(period: u64) -> Self {
        Self { period, progress: FxHashMap::default() }
    }

    /// The samples that are due now that an instruction has had so many more runs.
    pub fn due(
        &mut self,
        at: Instruction,
        runs: i64,
        function_at: FunctionAt,
    ) -> Vec<WeightedSample> {
        let progress = self.progress.entry(at).or_default();
        progress.runs += runs;
        let count = (progress.runs.max(0) as u64 / self.period).saturating_sub(progress.samples);
        progress.samples += count;
        let is_known = count > 0 && function_at(at.space, at.address).is_some();
        vec![WeightedSample { at, instructions: self.period, is_known }; count as usize]
    }

    /// The samples for what is left of the final totals, which are in order.
    pub fn rest(
        self,
        totals: &[(Instruction, u64)],
        function_at: FunctionAt,
    ) -> Vec<WeightedSample> {
        // All unknown code has one pool, so that firmware leaves one light sample and not dozens.
        let (mut samples, mut pools, mut function) = (Vec::new(), BTreeMap::new(), None);
        for &(at @ Instruction { cpu, space, address }, total) in totals {
            let holds =
                |(own, extent): &(u64, Range<_>)| *own == space && extent.contains(&address);
            function =
                function.filter(holds).or_else(|| Some((space, function_at(space, address)?)));
            let start = function.as_ref().map(|(_, extent)| extent.start);
            let sample =
                WeightedSample { at, instructions: self.period, is_known: start.is_some() };
            let pool = pools.entry((cpu, space, start));
            let pool = pool.or_insert(WeightedSample { instructions: 0, ..sample });
            let sampled = self.progress.get(&at).map_or(0, |it| it.samples * self.period);
            let left = pool.instructions + total.saturating_sub(sampled);
            samples.extend(iter::repeat_n(sample, (left / self.period) as usize));
            pool.instructions = left % self.period;
        }
        samples.extend(pools.into_values().filter(|sample| sample.instructions > 0));
        samples
    }
}

/// Tells which program a block is in by its code, as counts come with no page tables.
#[derive(Default)]
pub struct Programs {
    /// By the code and its address.
    spaces: FxHashMap<(Vec<u8>, RuntimeAddress), u64>,
}

impl Programs {
    /// The address space that stands for the block's program, or 0.
    pub fn space_of(&mut self, block: &BlockCount, recorder: &mut Recorder) -> u64 {
        let Some(&address) = block.addresses.first().filter(|_| !block.code.is_empty()) else {
            return 0;
        };
        let start = RuntimeAddress(address - address % CODE_LEN as u64);
        let code = &mut CopiedStack { start, bytes: &block.code };
        let space = self.spaces.entry((block.code.clone(), RuntimeAddress(address)));
        *space.or_insert_with(|| recorder.space_by_code(RuntimeAddress(address), code).unwrap_or(0))
    }
}

impl WeightedSample {
    pub fn record(self, recorder: &mut Recorder, arch: Arch, time: u64) -> Result<()> {
        let Instruction { cpu, space, address } = self.at;
        let mode = match (space, self.is_known) {
            (1.., _) => Mode::User,
            (0, true) => Mode::Kernel,
            (0, false) => Mode::Unknown,
        };
        let cpu = Cpu::at(cpu, Registers::new(arch, address));
        recorder.sample(&Cpu { mode, space, weight: self.instructions, ..cpu }, time, None)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::super::totals::Totals;
    use super::*;

    /// Functions are 16 bytes long.
    fn function_at(
        _: u64,
        RuntimeAddress(address): RuntimeAddress,
    ) -> Option<Range<RuntimeAddress>> {
        Some(RuntimeAddress(address & !15)..RuntimeAddress((address | 15) + 1))
    }

    /// From each block's CPU, space, start, length and count.
    fn samples(period: u64, blocks: &[(u32, u64, u64, u64, i64)]) -> Vec<(Instruction, u64)> {
        let (mut totals, mut counts, mut samples) =
            (Totals::default(), Counts::new(period), vec![]);
        for &(cpu, space, start, length, count) in blocks {
            let addresses = (start..start + length).collect();
            let block = &BlockCount { count, addresses, code: vec![] };
            totals.add(cpu, space, block);
            for at in Instruction::all_in(block, cpu, space) {
                samples.extend(counts.due(at, count, &function_at));
            }
        }
        samples.extend(counts.rest(&totals.sorted(), &function_at));
        let mut samples = Vec::from_iter(samples.iter().map(|it| (it.at, it.instructions)));
        samples.sort();
        samples
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        /// Blocks run on from one function into the next.
        #[test]
        fn weights_add_up_to_each_functions_count_in_any_order(
            period in 50..500u64,
            mut blocks in vec((0..2u32, 0..2u64, 0..100u64, 1..40u64, 1..200i64), 0..30),
        ) {
            let mut expected = BTreeMap::new();
            for &(cpu, space, start, length, count) in &blocks {
                for address in start..start + length {
                    *expected.entry((cpu, space, address / 16)).or_insert(0) += count as u64;
                }
            }
            let all = samples(period, &blocks);
            for (key, count) in expected {
                let own = all.iter().filter(|(at, _)| (at.cpu, at.space, at.address.0 / 16) == key);
                prop_assert_eq!(own.clone().map(|(_, weight)| weight).sum::<u64>(), count);
                prop_assert_eq!(own.count() as u64, count.div_ceil(period));
            }
            blocks.reverse();
            prop_assert_eq!(samples(period, &blocks), all);
        }
    }
}
