//! An address space through time.

use std::collections::BTreeMap;
use std::ops::Range;

use kernray_model::RuntimeAddress;

/// A stretch of addresses that one mapping held from some time on.
#[derive(Clone, Copy)]
struct Piece {
    start: RuntimeAddress,
    end: RuntimeAddress,
    since: u64,
    /// `None` where code was taken away.
    mapping: Option<u32>,
    /// What it was laid over: a sorted run of [`Space::covered`].
    beneath: (u32, u32),
}

/// What a search found.
pub enum Found {
    Then(u32),
    /// Nothing was there at that time, but this came later. Since the times of maps are not
    /// always sound, that is the best answer unless the space was inherited.
    Later(u32),
    Nothing,
}

/// Keeps the final layout, in which each piece remembers what it replaced.
#[derive(Default)]
pub struct SpaceBuilder {
    top: BTreeMap<RuntimeAddress, Piece>,
    covered: Vec<Piece>,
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
        let first = self.covered.len() as u32;
        for piece in overlapped.into_iter().rev() {
            self.top.remove(&piece.start);
            if piece.start < start {
                self.top.insert(piece.start, Piece { end: start, ..piece });
            }
            if piece.end > end {
                self.top.insert(end, Piece { start: end, ..piece });
            }
            self.covered.push(piece);
        }
        self.top.insert(
            start,
            Piece { start, end, since, mapping, beneath: (first, self.covered.len() as u32) },
        );
    }

    /// The mapping that now holds all of a range, if one does.
    pub fn holder(&self, range: &Range<RuntimeAddress>) -> Option<u32> {
        let (_, piece) = self.top.range(..=range.start).next_back()?;
        piece.mapping.filter(|_| range.end <= piece.end)
    }

    pub fn finish(self) -> Space {
        Space { top: self.top.into_values().collect(), covered: self.covered }
    }
}

#[derive(Default)]
pub struct Space {
    top: Vec<Piece>,
    covered: Vec<Piece>,
}

impl Space {
    #[inline]
    pub fn find(&self, address: RuntimeAddress, time: u64) -> Found {
        let mut layer = &self.top[..];
        // Most kernel addresses lie outside all modules.
        if layer.first().is_none_or(|first| address < first.start) {
            return Found::Nothing;
        }
        let mut found = Found::Nothing;
        while let Some(piece) = layer.get(layer.partition_point(|piece| piece.end <= address))
            && piece.start <= address
        {
            if piece.since <= time {
                return piece.mapping.map_or(Found::Nothing, Found::Then);
            }
            found = piece.mapping.map_or(Found::Nothing, Found::Later);
            layer = &self.covered[piece.beneath.0 as usize..piece.beneath.1 as usize];
        }
        found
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
