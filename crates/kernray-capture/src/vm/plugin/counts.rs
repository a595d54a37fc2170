//! Turns exact counts of instructions into samples whose weights stay exact.
//!
//! A function gets a sample each time it has run another period of instructions, and at the end
//! one more that weighs what is left. So its weights add up to its count, while the numbers of
//! samples, which flame graphs go by, stay in proportion.

use std::collections::BTreeMap;
use std::ops::Range;

use kernray_model::Mode;
use kernray_model::unwind::Registers;
use kernray_model::{Arch, RuntimeAddress};

use super::wire::BlockCount;
use crate::vm::{Cpu, Recorder, Result};

pub struct Counts {
    period: u64,
    /// The end of each function that has run, by its start.
    functions: BTreeMap<RuntimeAddress, RuntimeAddress>,
    /// The instructions that no sample stands for yet.
    remainders: BTreeMap<(u32, Bucket), WeightedSample>,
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
        blocks: &[BlockCount],
        function_at: FunctionAt,
    ) -> Vec<WeightedSample> {
        let mut due = Vec::new();
        for BlockCount { count, addresses } in blocks {
            for address in addresses.iter().copied().map(RuntimeAddress) {
                let bucket = self.bucket_of(address, function_at);
                let is_known = matches!(bucket, Bucket::Function(_));
                let sample = WeightedSample { cpu, address, instructions: self.period, is_known };
                let rest = self.remainders.entry((cpu, bucket));
                let rest = rest.or_insert(WeightedSample { instructions: 0, ..sample });
                let total = rest.instructions + count;
                due.extend((0..total / self.period).map(|_| sample));
                rest.instructions = total % self.period;
            }
        }
        due
    }

    pub fn remainders(self) -> impl Iterator<Item = WeightedSample> {
        self.remainders.into_values().filter(|sample| sample.instructions > 0)
    }

    fn bucket_of(&mut self, address: RuntimeAddress, function_at: FunctionAt) -> Bucket {
        if let Some((&start, &end)) = self.functions.range(..=address).next_back()
            && address < end
        {
            return Bucket::Function(start);
        }
        function_at(address).map_or(Bucket::Unknown, |function| {
            self.functions.insert(function.start, function.end);
            Bucket::Function(function.start)
        })
    }
}

impl WeightedSample {
    pub fn record(self, recorder: &mut Recorder, arch: Arch, time: u64) -> Result<()> {
        let mode = if self.is_known { Mode::Kernel } else { Mode::Unknown };
        let cpu = Cpu::at(self.cpu, Registers::new(arch, self.address));
        recorder.sample(&Cpu { mode, weight: self.instructions, ..cpu }, time, None)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
            #![proptest_config(ProptestConfig {
                rng_seed: proptest::test_runner::RngSeed::Fixed(1),
                failure_persistence: None,
                ..ProptestConfig::default()
            })]

            /// Functions are 16 bytes long, and blocks run on from one into the next.
            #[test]
            fn weights_add_up_to_each_functions_count(
                period in 50..500u64,
                blocks in vec((0..2u32, 0..100u64, 1..40u64, 1..200u64), 0..30),
            ) {
                let (mut counts, mut samples) = (Counts::new(period), Vec::new());
                let mut expected = BTreeMap::new();
                for (cpu, start, length, count) in blocks {
                    let addresses: Vec<_> = (start..start + length).collect();
                    for address in &addresses {
                        *expected.entry((cpu, address / 16)).or_insert(0) += count;
                    }
                    let runs = BlockCount { count, addresses };
                    let function_at = |RuntimeAddress(at)| Some(RuntimeAddress(at & !15)..RuntimeAddress((at | 15) + 1));
    samples.extend(counts.add(cpu, &[runs], &function_at));
                }
                samples.extend(counts.remainders());
                for (key, count) in expected {
                    let own = samples.iter().filter(|sample| (sample.cpu, sample.address.0 / 16) == key);
                    prop_assert_eq!(own.clone().map(|sample| sample.instructions).sum::<u64>(), count);
                    prop_assert_eq!(own.count() as u64, count.div_ceil(period));
                }
            }
        }
}
