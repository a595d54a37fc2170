//! Turns exact counts of instructions into samples whose weights stay exact.
//!
//! A function gets a sample each time it has run another period of instructions, and at the end
//! one more that weighs what is left. So its weights add up to its count, while the numbers of
//! samples, which flame graphs go by, stay in proportion.

use std::collections::BTreeMap;
use std::ops::Range;

use kernray_formats::stream::wire::Mode;
use kernray_model::unwind::Registers;
use kernray_model::{Arch, RuntimeAddress};

use super::wire::Runs;
use crate::vm::{Cpu, Recorder, Result};

pub struct Counts {
    period: u64,
    /// The end of each function that has run, by its start.
    functions: BTreeMap<u64, u64>,
    /// What no sample stands for yet.
    unsampled: BTreeMap<(u32, Account), Share>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Account {
    Function(u64),
    /// All other code shares one, so that firmware leaves one light sample and not dozens.
    Unknown,
}

/// Instructions of one function, and one address that stands for them.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    cpu: u32,
    address: u64,
    instructions: u64,
    is_known: bool,
}

type FunctionAt<'a> = &'a dyn Fn(u64) -> Option<Range<u64>>;

impl Counts {
    pub fn new(period: u64) -> Self {
        Self { period, functions: BTreeMap::new(), unsampled: BTreeMap::new() }
    }

    /// Returns the samples that are now due.
    pub fn add(&mut self, cpu: u32, blocks: &[Runs], function_at: FunctionAt) -> Vec<Share> {
        let mut due = Vec::new();
        for Runs { count, addresses } in blocks {
            for &address in addresses.iter() {
                let account = self.account_of(address, function_at);
                let is_known = matches!(account, Account::Function(_));
                let sample = Share { cpu, address, instructions: self.period, is_known };
                let rest = self.unsampled.entry((cpu, account));
                let rest = rest.or_insert(Share { instructions: 0, ..sample });
                let total = rest.instructions + count;
                due.extend((0..total / self.period).map(|_| sample));
                rest.instructions = total % self.period;
            }
        }
        due
    }

    pub fn rest(self) -> impl Iterator<Item = Share> {
        self.unsampled.into_values().filter(|share| share.instructions > 0)
    }

    fn account_of(&mut self, address: u64, function_at: FunctionAt) -> Account {
        if let Some((&start, &end)) = self.functions.range(..=address).next_back()
            && address < end
        {
            return Account::Function(start);
        }
        function_at(address).map_or(Account::Unknown, |function| {
            self.functions.insert(function.start, function.end);
            Account::Function(function.start)
        })
    }
}

impl Share {
    pub fn record(self, recorder: &mut Recorder, arch: Arch, time: u64) -> Result<()> {
        let mode = if self.is_known { Mode::Kernel } else { Mode::Unknown };
        let cpu = Cpu::at(self.cpu, Registers::new(arch, RuntimeAddress(self.address)));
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
            let (mut counts, mut shares) = (Counts::new(period), Vec::new());
            let mut expected = BTreeMap::new();
            for (cpu, start, length, count) in blocks {
                let addresses: Vec<_> = (start..start + length).collect();
                for address in &addresses {
                    *expected.entry((cpu, address / 16)).or_insert(0) += count;
                }
                let runs = Runs { count, addresses: addresses.into() };
                shares.extend(counts.add(cpu, &[runs], &|at| Some(at & !15..(at | 15) + 1)));
            }
            shares.extend(counts.rest());
            for (key, count) in expected {
                let own = shares.iter().filter(|share| (share.cpu, share.address / 16) == key);
                prop_assert_eq!(own.clone().map(|share| share.instructions).sum::<u64>(), count);
                prop_assert_eq!(own.count() as u64, count.div_ceil(period));
            }
        }
    }
}
