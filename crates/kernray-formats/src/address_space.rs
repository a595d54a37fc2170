//! An address space through time: what lay at this address at this time?
//!
//! A reader replays its maps and unmaps into a [`Builder`], in time order. Samples can then be
//! looked up in any order, and from any thread.

use std::collections::BTreeMap;
use std::iter::successors;
use std::ops::Range;

use kernray_model::{Jagged, RuntimeAddress};

/// A range of addresses that one mapping held from some time on.
#[derive(Clone, Copy)]
pub struct Extent<Time> {
    pub start: RuntimeAddress,
    pub end: RuntimeAddress,
    pub since: Time,
    /// An index into the reader's own list, or `None` where the range was unmapped.
    pub mapping: Option<u32>,
}

#[derive(Default)]
pub struct Builder<Time> {
    current: BTreeMap<RuntimeAddress, Extent<Time>>,
    log: Vec<Extent<Time>>,
    has_overlap: bool,
}

impl<Time: Copy + Ord> Builder<Time> {
    /// Maps over whatever is there, like `MAP_FIXED`. Returns the extents that it overlapped.
    pub fn map(
        &mut self,
        Range { start, end }: Range<RuntimeAddress>,
        since: Time,
        mapping: Option<u32>,
    ) -> Vec<Extent<Time>> {
        if start >= end {
            return Vec::new();
        }
        let before_end = self.current.range(..end).rev().map(|(_, extent)| *extent);
        let overlapped: Vec<_> = before_end.take_while(|extent| extent.end > start).collect();
        self.has_overlap |= !overlapped.is_empty();
        for &extent in &overlapped {
            self.current.remove(&extent.start);
            if extent.start < start {
                self.current.insert(extent.start, Extent { end: start, ..extent });
            }
            if extent.end > end {
                self.current.insert(end, Extent { start: end, ..extent });
            }
        }
        self.current.insert(start, Extent { start, end, since, mapping });
        self.log.push(Extent { start, end, since, mapping });
        overlapped
    }

    pub fn is_empty(&self) -> bool {
        self.current.is_empty()
    }

    /// Every map so far, in order.
    pub fn log(&self) -> &[Extent<Time>] {
        &self.log
    }

    /// The mapping that now covers all of a range, if one does.
    pub fn covering(&self, range: &Range<RuntimeAddress>) -> Option<u32> {
        let (_, extent) = self.current.range(..=range.start).next_back()?;
        extent.mapping.filter(|_| range.end <= extent.end)
    }

    pub fn finish(self) -> AddressSpace<Time> {
        let earlier = self.has_overlap.then(|| SegmentTree::new(self.log).into());
        AddressSpace { last: self.current.into_values().collect(), earlier }
    }
}

pub struct AddressSpace<Time> {
    /// The final layout, which answers most lookups.
    last: Box<[Extent<Time>]>,
    /// `None` if nothing was ever replaced.
    earlier: Option<Box<SegmentTree<Time>>>,
}

impl<Time: Copy + Ord> AddressSpace<Time> {
    /// What lay at an address in the end.
    #[inline]
    pub fn last(&self, address: RuntimeAddress) -> Option<&Extent<Time>> {
        // Most kernel addresses lie outside all modules.
        self.last.first().filter(|first| first.start <= address)?;
        let extent = self.last.get(self.last.partition_point(|extent| extent.end <= address))?;
        (extent.start <= address).then_some(extent)
    }

    /// What lay at an address at a time or, if nothing had yet, the first that did later.
    #[inline]
    pub fn at_or_after(&self, address: RuntimeAddress, time: Time) -> Option<&Extent<Time>> {
        match (self.last(address), &self.earlier) {
            (Some(extent), Some(earlier)) if extent.since > time => earlier.find(address, time),
            (extent, _) => extent,
        }
    }

    #[inline]
    pub fn at(&self, address: RuntimeAddress, time: Time) -> Option<u32> {
        self.at_or_after(address, time).filter(|extent| extent.since <= time)?.mapping
    }
}

/// Every extent there ever was. A lookup stays logarithmic however often an address was reused, as
/// by a loop of `dlopen` and `dlclose`.
struct SegmentTree<Time> {
    /// In time order.
    extents: Vec<Extent<Time>>,
    /// Where extents start or end. The interval from edge `n` on is node `edges.len() + n`.
    edges: Vec<RuntimeAddress>,
    /// The parent of node `n` is `n / 2`. Each has the extents that cover it but not its parent.
    nodes: Jagged<u32>,
}

impl<Time: Copy + Ord> SegmentTree<Time> {
    fn new(extents: Vec<Extent<Time>>) -> Self {
        let mut edges: Vec<_> = extents.iter().flat_map(|it| [it.start, it.end]).collect();
        edges.sort_unstable();
        edges.dedup();
        let mut nodes = vec![Vec::new(); 2 * edges.len()];
        let node = |edge| edges.len() + edges.partition_point(|&other| other < edge);
        for (extent, index) in extents.iter().zip(0..) {
            let (mut left, mut right) = (node(extent.start), node(extent.end));
            while left < right {
                if left % 2 == 1 {
                    nodes[left].push(index);
                }
                if right % 2 == 1 {
                    nodes[right - 1].push(index);
                }
                (left, right) = (left.div_ceil(2), right / 2);
            }
        }
        Self { extents, edges, nodes: nodes.into_iter().collect() }
    }

    /// The last extent that was mapped at an address by then, or else the first.
    fn find(&self, address: RuntimeAddress, time: Time) -> Option<&Extent<Time>> {
        let count = self.extents.partition_point(|extent| extent.since <= time) as u32;
        let interval = self.edges.partition_point(|&edge| edge <= address).checked_sub(1)?;
        let parent = |&node: &usize| (node > 1).then_some(node / 2);
        let nodes = successors(Some(self.edges.len() + interval), parent);
        let lists = nodes.map(|node| self.nodes.get(node));
        let by_then =
            lists.clone().filter_map(|it| it[..it.partition_point(|&n| n < count)].last());
        let index = by_then.max().or_else(|| lists.filter_map(<[_]>::first).min())?;
        Some(&self.extents[*index as usize])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn agrees_with_a_search_of_every_map(maps in prop::collection::vec((0..40u64, 0..20u64), 0..12)) {
            let mut builder = Builder::default();
            for (time, &(start, len)) in maps.iter().enumerate() {
                builder.map(RuntimeAddress(start)..RuntimeAddress(start + len), time, Some(time as u32));
            }
            let space = builder.finish();
            for (address, time) in (0..60).flat_map(|address| (0..13).map(move |time| (address, time))) {
                let holders = || (0..maps.len()).filter(|&n| (maps[n].0..maps[n].0 + maps[n].1).contains(&address));
                let by_then = holders().rfind(|&n| n <= time).map(|n| n as u32);
                let first = holders().next().map(|n| n as u32);
                let address = RuntimeAddress(address);
                prop_assert_eq!(space.at(address, time), by_then);
                prop_assert_eq!(space.at_or_after(address, time).and_then(|it| it.mapping), by_then.or(first));
            }
        }
    }
}
