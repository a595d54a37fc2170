//! An address space through time.

use std::collections::BTreeMap;
use std::iter::successors;
use std::ops::Range;

use kernray_model::{Jagged, RuntimeAddress};

/// A stretch of addresses that one mapping held from some time on.
#[derive(Clone, Copy)]
pub struct Piece {
    pub start: RuntimeAddress,
    pub end: RuntimeAddress,
    pub since: u64,
    /// `None` where code was taken away.
    pub mapping: Option<u32>,
}

/// What a search found.
pub enum Found {
    Then(u32),
    /// Nothing was there at that time, but this came later. Since the times of maps are not
    /// always sound, that is the best answer unless the space was inherited.
    Later(u32),
    Nothing,
}

#[derive(Default)]
pub struct SpaceBuilder {
    top: BTreeMap<RuntimeAddress, Piece>,
    laid: Vec<Piece>,
    has_overlap: bool,
}

impl SpaceBuilder {
    /// Lays a mapping over whatever is there. Calls must come in time order.
    pub fn lay(
        &mut self,
        Range { start, end }: Range<RuntimeAddress>,
        since: u64,
        mapping: Option<u32>,
    ) {
        if start >= end {
            return;
        }
        let before_end = self.top.range(..end).rev().map(|(_, piece)| *piece);
        let overlapped: Vec<Piece> = before_end.take_while(|piece| piece.end > start).collect();
        self.has_overlap |= !overlapped.is_empty();
        for piece in overlapped {
            self.top.remove(&piece.start);
            if piece.start < start {
                self.top.insert(piece.start, Piece { end: start, ..piece });
            }
            if piece.end > end {
                self.top.insert(end, Piece { start: end, ..piece });
            }
        }
        self.top.insert(start, Piece { start, end, since, mapping });
        self.laid.push(Piece { start, end, since, mapping });
    }

    pub fn is_empty(&self) -> bool {
        self.top.is_empty()
    }

    /// The mapping that now holds all of a range, if one does.
    pub fn holder(&self, range: &Range<RuntimeAddress>) -> Option<u32> {
        let (_, piece) = self.top.range(..=range.start).next_back()?;
        piece.mapping.filter(|_| range.end <= piece.end)
    }

    pub fn finish(self) -> Space {
        let past = self.has_overlap.then(|| Past::new(self.laid).into());
        Space { top: self.top.into_values().collect(), past }
    }
}

#[derive(Default)]
pub struct Space {
    /// The final layout, which answers most searches.
    top: Box<[Piece]>,
    /// `None` if nothing was ever replaced.
    past: Option<Box<Past>>,
}

impl Space {
    /// What lay at an address in the end.
    #[inline]
    pub fn last(&self, address: RuntimeAddress) -> Option<&Piece> {
        // Most kernel addresses lie outside all modules.
        self.top.first().filter(|first| first.start <= address)?;
        let piece = self.top.get(self.top.partition_point(|piece| piece.end <= address))?;
        (piece.start <= address).then_some(piece)
    }

    #[inline]
    pub fn find(&self, address: RuntimeAddress, time: u64) -> Found {
        let piece = match (self.last(address), &self.past) {
            (Some(piece), Some(past)) if piece.since > time => past.find(address, time),
            (piece, _) => piece,
        };
        match piece {
            Some(&Piece { mapping: Some(mapping), since, .. }) if since <= time => {
                Found::Then(mapping)
            }
            Some(&Piece { mapping: Some(mapping), .. }) => Found::Later(mapping),
            _ => Found::Nothing,
        }
    }
}

/// All that was ever laid, in a segment tree: a search stays short however often an address was
/// used again, as by a loop of `dlopen` and `dlclose`.
struct Past {
    /// In time order.
    pieces: Vec<Piece>,
    /// Where pieces start or end. The stretch from edge `n` on is node `edges.len() + n`.
    edges: Vec<RuntimeAddress>,
    /// The parent of node `n` is `n / 2`. Each has the pieces that cover it but not its parent.
    nodes: Jagged<u32>,
}

impl Past {
    fn new(pieces: Vec<Piece>) -> Self {
        let mut edges: Vec<_> = pieces.iter().flat_map(|piece| [piece.start, piece.end]).collect();
        edges.sort_unstable();
        edges.dedup();
        let mut nodes = vec![Vec::new(); 2 * edges.len()];
        let node = |edge| edges.len() + edges.partition_point(|&other| other < edge);
        for (piece, number) in pieces.iter().zip(0..) {
            let (mut left, mut right) = (node(piece.start), node(piece.end));
            while left < right {
                if left % 2 == 1 {
                    nodes[left].push(number);
                }
                if right % 2 == 1 {
                    nodes[right - 1].push(number);
                }
                (left, right) = (left.div_ceil(2), right / 2);
            }
        }
        Self { pieces, edges, nodes: nodes.into_iter().collect() }
    }

    /// The last piece that was laid over an address by then, or else the first.
    fn find(&self, address: RuntimeAddress, time: u64) -> Option<&Piece> {
        let laid = self.pieces.partition_point(|piece| piece.since <= time) as u32;
        let stretch = self.edges.partition_point(|&edge| edge <= address).checked_sub(1)?;
        let parent = |&node: &usize| (node > 1).then_some(node / 2);
        let nodes = successors(Some(self.edges.len() + stretch), parent);
        let lists = nodes.map(|node| self.nodes.get(node));
        let by_then = lists.clone().filter_map(|it| it[..it.partition_point(|&n| n < laid)].last());
        let number = by_then.max().or_else(|| lists.filter_map(<[_]>::first).min())?;
        Some(&self.pieces[*number as usize])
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
            let mut builder = SpaceBuilder::default();
            for (time, &(start, len)) in maps.iter().enumerate() {
                builder.lay(RuntimeAddress(start)..RuntimeAddress(start + len), time as u64, Some(time as u32));
            }
            let space = builder.finish();
            for (address, time) in (0..60).flat_map(|address| (0..13).map(move |time| (address, time))) {
                let holders = || (0..maps.len()).filter(|&n| (maps[n].0..maps[n].0 + maps[n].1).contains(&address));
                let expected = holders().rfind(|&n| n <= time).map(|n| (true, n)).or(holders().next().map(|n| (false, n)));
                let found = match space.find(RuntimeAddress(address), time as u64) {
                    Found::Then(n) => Some((true, n as usize)),
                    Found::Later(n) => Some((false, n as usize)),
                    Found::Nothing => None,
                };
                prop_assert_eq!(found, expected);
            }
        }
    }
}
