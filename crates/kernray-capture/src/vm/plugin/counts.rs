//! Turns exact counts of instructions into samples whose weights stay exact.
//!
//! A function gets a sample each time it has run another period of instructions, and at the end
//! one more that weighs what is left. So its weights add up to its count, while the numbers of
//! samples, which flame graphs go by, stay in proportion.

use std::collections::BTreeMap;
use std::ops::Range;

use kernray_model::Mode;
use kernray_model::unwind::{CopiedStack, Registers};
use kernray_model::{Arch, RuntimeAddress};
use rustc_hash::FxHashMap;

use super::wire::{BlockCount, CODE_LEN};
use crate::vm::{Cpu, Recorder, Result};

pub struct Counts {
    period: u64,
    /// The end of each function that has run, by its address space and start.
    functions: BTreeMap<(u64, RuntimeAddress), RuntimeAddress>,
    /// The instructions that no sample stands for yet.
    remainders: BTreeMap<(u32, u64, Bucket), WeightedSample>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Bucket {
    Function(RuntimeAddress),
    /// All other code has one, so that firmware leaves one light sample and not dozens.
    Unknown,
}

/// Instructions of one function, and one address that stands for them.
#[derive(Clone, Copy, Debug)]
pub struct WeightedSample {
    cpu: u32,
    /// 0 unless it is in a program.
    space: u64,
    address: RuntimeAddress,
    instructions: u64,
    is_known: bool,
}

type FunctionAt<'a> = &'a dyn Fn(RuntimeAddress) -> Option<Range<RuntimeAddress>>;

impl Counts {
    pub fn new(period: u64) -> Self {
        Self { period, functions: BTreeMap::new(), remainders: BTreeMap::new() }
    }

    /// Returns the samples that are now due.
    pub fn add(
        &mut self,
        cpu: u32,
        space: u64,
        block: &BlockCount,
        function_at: FunctionAt,
    ) -> Vec<WeightedSample> {
        let mut due = Vec::new();
        for address in block.addresses.iter().copied().map(RuntimeAddress) {
            let bucket = self.bucket_of(space, address, function_at);
            let is_known = matches!(bucket, Bucket::Function(_));
            let sample =
                WeightedSample { cpu, space, address, instructions: self.period, is_known };
            let rest = self.remainders.entry((cpu, space, bucket));
            let rest = rest.or_insert(WeightedSample { instructions: 0, ..sample });
            let total = rest.instructions + block.count;
            due.extend((0..total / self.period).map(|_| sample));
            rest.instructions = total % self.period;
        }
        due
    }

    pub fn remainders(self) -> impl Iterator<Item = WeightedSample> {
        self.remainders.into_values().filter(|sample| sample.instructions > 0)
    }

    fn bucket_of(
        &mut self,
        space: u64,
        address: RuntimeAddress,
        function_at: FunctionAt,
    ) -> Bucket {
        if let Some((&(_, start), &end)) =
            self.functions.range((space, RuntimeAddress(0))..=(space, address)).next_back()
            && address < end
        {
            return Bucket::Function(start);
        }
        function_at(address).map_or(Bucket::Unknown, |function| {
            self.functions.insert((space, function.start), function.end);
            Bucket::Function(function.start)
        })
    }
}

/// Tells which program a block is in by its code, as this QEMU shows no page tables.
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
        let mode = match (self.space, self.is_known) {
            (1.., _) => Mode::User,
            (0, true) => Mode::Kernel,
            (0, false) => Mode::Unknown,
        };
        let cpu = Cpu::at(self.cpu, Registers::new(arch, self.address));
        recorder.sample(
            &Cpu { mode, space: self.space, weight: self.instructions, ..cpu },
            time,
            None,
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// Functions are 16 bytes long.
    fn function_at(RuntimeAddress(address): RuntimeAddress) -> Option<Range<RuntimeAddress>> {
        Some(RuntimeAddress(address & !15)..RuntimeAddress((address | 15) + 1))
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        /// Blocks run on from one function into the next.
        #[test]
        fn weights_add_up_to_each_functions_count(
            period in 50..500u64,
            blocks in vec((0..2u32, 0..2u64, 0..100u64, 1..40u64, 1..200u64), 0..30),
        ) {
            let (mut counts, mut samples) = (Counts::new(period), Vec::new());
            let mut expected = BTreeMap::new();
            for (cpu, space, start, length, count) in blocks {
                let addresses: Vec<_> = (start..start + length).collect();
                for address in &addresses {
                    *expected.entry((cpu, space, address / 16)).or_insert(0) += count;
                }
                let block = BlockCount { count, addresses, code: Vec::new() };
                samples.extend(counts.add(cpu, space, &block, &function_at));
            }
            samples.extend(counts.remainders());
            for (key, count) in expected {
                let own = samples.iter().filter(|it| (it.cpu, it.space, it.address.0 / 16) == key);
                prop_assert_eq!(own.clone().map(|sample| sample.instructions).sum::<u64>(), count);
                prop_assert_eq!(own.count() as u64, count.div_ceil(period));
            }
        }
    }
}
