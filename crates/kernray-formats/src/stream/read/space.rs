//! One address space's load records, and the history that they make.
//!
//! Records may come out of order, so each load's lifetime is settled before any is replayed.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::ops::Range;

use kernray_model::{ImageId, RuntimeAddress};
use rustc_hash::FxHashMap;

use super::announcement::Announcement;
use crate::address_space::{AddressSpace, Builder};
use crate::stream::clock::Moment;

/// How far an image of unknown size is taken to extend.
const ASSUMED_SIZE: u64 = 16 << 20;

/// Loads whose addresses overlap have lifetimes that do not.
#[derive(Default)]
pub struct Lifetimes {
    /// In the order of the stream.
    loads: Vec<(Announcement, Range<Moment>)>,
    by_start: FxHashMap<RuntimeAddress, Vec<usize>>,
    /// The latest load at each address, whatever its time.
    latest: Builder<()>,
}

impl Lifetimes {
    pub fn is_loaded(&self, load: &Announcement) -> bool {
        let last = self.by_start.get(&load.start).and_then(|indices| indices.last());
        last.map(|&index| &self.loads[index])
            .is_some_and(|(known, lifetime)| lifetime.end == Moment::NEVER && known == load)
    }

    /// Ends at `moment` whatever it overlaps. With no `since`, it began once its range was free.
    pub fn load(&mut self, load: Announcement, since: Option<Moment>, moment: Moment) {
        if self.is_loaded(&load) {
            return;
        }
        let (index, mut since) = (self.loads.len(), since.unwrap_or(Moment::FIRST));
        let end = RuntimeAddress(load.start.0.saturating_add(load.size.max(1)));
        let replaced = self.latest.map(load.start..end, (), Some(index as u32));
        for other in replaced.iter().filter_map(|extent| extent.mapping) {
            let (_, lifetime) = &mut self.loads[other as usize];
            lifetime.end = moment.clamp(lifetime.start, lifetime.end);
            since = since.max(lifetime.end);
        }
        self.by_start.entry(load.start).or_default().push(index);
        self.loads.push((load, since..Moment::NEVER));
    }

    /// Its record may come after that of the next load.
    pub fn unload(&mut self, start: RuntimeAddress, moment: Moment) {
        let there = self.by_start.get(&start).map_or(&[][..], Vec::as_slice);
        let begun = there.partition_point(|&index| self.loads[index].1.start <= moment);
        if let Some(&index) = there[..begun].last() {
            let (_, lifetime) = &mut self.loads[index];
            lifetime.end = lifetime.end.min(moment);
        }
    }

    pub fn loads(&self) -> impl Iterator<Item = &Announcement> {
        self.loads.iter().map(|(load, _)| load)
    }

    /// `images` are those of its loads.
    pub fn replay(self, images: Vec<ImageId>) -> Space {
        let mut changes: Vec<_> = (self.loads.iter().zip(0..))
            .filter(|((_, lifetime), _)| !lifetime.is_empty())
            .flat_map(|((_, it), index)| [(it.start, true, index), (it.end, false, index)])
            .filter(|&(moment, ..)| moment != Moment::NEVER)
            .collect();
        changes.sort_unstable();
        let (mut sized, mut open_ended) = (Builder::default(), Builder::default());
        let (mut starts, mut programs) = (BTreeMap::new(), BTreeSet::new());
        let mut first_program = Vec::new();
        for (moment, is_load, index) in changes {
            let (load, _) = &self.loads[index as usize];
            if load.size > 0 {
                sized.map(load.range(), moment, is_load.then_some(index));
            } else {
                _ = if is_load {
                    starts.insert(load.start, index)
                } else {
                    starts.remove(&load.start)
                };
                let below = starts.range(..=load.start).next_back().map(|(_, &index)| index);
                let above = starts.range(load.start..).map(|it| *it.0).find(|&it| it > load.start);
                open_ended.map(
                    load.start..above.unwrap_or(RuntimeAddress(u64::MAX)),
                    moment,
                    below,
                );
            }
            // A map may be any library's, and so does not name its process.
            if load.is_program() && load.mapped.is_none() {
                _ = if is_load { programs.insert(index) } else { programs.remove(&index) };
                first_program.push((moment, programs.first().copied()));
            }
        }
        let loads = images.into_iter().zip(self.loads.into_iter().map(|(load, _)| load)).collect();
        Space { loads, sized: sized.finish(), open_ended: open_ended.finish(), first_program }
    }
}

pub struct Space {
    loads: Vec<(ImageId, Announcement)>,
    sized: AddressSpace<Moment>,
    /// A load of unknown size extends to the next such.
    open_ended: AddressSpace<Moment>,
    /// Of the programs that are loaded from each moment on, the one that was announced first.
    first_program: Vec<(Moment, Option<u32>)>,
}

impl Space {
    pub fn program(&self, moment: Moment) -> Option<ImageId> {
        let changes = self.first_program.partition_point(|&(since, _)| since <= moment);
        Some(self.loads[self.first_program[..changes].last()?.1? as usize].0)
    }

    /// Of the loads that extend over an address and that `may_hold` it, the one that starts nearest.
    pub fn find(
        &self,
        address: RuntimeAddress,
        moment: Moment,
        may_hold: impl Fn(&Announcement) -> bool,
    ) -> Option<&(ImageId, Announcement)> {
        let load = |index: u32| &self.loads[index as usize];
        let nearest = |address| self.open_ended.at(RuntimeAddress(address), moment).map(load);
        let sized = self.sized.at(address, moment).map(load);
        sized.filter(|(_, load)| may_hold(load)).or_else(|| {
            successors(nearest(address.0), |(_, load)| nearest(load.start.0.checked_sub(1)?))
                .take_while(|(_, load)| address.0 - load.start.0 < ASSUMED_SIZE)
                .find(|(_, load)| may_hold(load))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::stream::clock::Clock;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// A step with no size is an unload.
        #[test]
        fn any_moment_shows_what_a_replay_up_to_it_would(
            steps in prop::collection::vec((0..24u64, prop::option::weighted(0.8, 0..4u64)), 1..40),
        ) {
            let (mut lifetimes, mut clock) = (Lifetimes::default(), Clock::new(0));
            let (mut present, mut truths) = (Vec::<(u64, u64)>::new(), Vec::new());
            for (start, size) in steps {
                let moment = clock.moment(None);
                if let Some(size) = size {
                    let load = Announcement { start: RuntimeAddress(start), size, ..Default::default() };
                    lifetimes.load(load, Some(moment), moment);
                    present.retain(|it| it.0 + it.1.max(1) <= start || it.0 >= start + size.max(1));
                    present.push((start, size));
                } else {
                    lifetimes.unload(RuntimeAddress(start), moment);
                    present.retain(|it| it.0 != start);
                }
                truths.push((moment, present.clone()));
            }
            let images = lifetimes.loads().map(|_| ImageId::default()).collect();
            let space = lifetimes.replay(images);
            let may_hold = |start: u64| !start.is_multiple_of(3);
            for ((moment, present), address) in truths.iter().flat_map(|it| (0..32).map(move |address| (it, address))) {
                let below = || present.iter().copied().filter(|it| it.0 <= address && may_hold(it.0));
                let expected = below().find(|it| address < it.0 + it.1).or(below().filter(|it| it.1 == 0).max());
                let found = space.find(RuntimeAddress(address), *moment, |it| may_hold(it.start.0));
                prop_assert_eq!(found.map(|(_, it)| (it.start.0, it.size)), expected);
            }
        }
    }
}
