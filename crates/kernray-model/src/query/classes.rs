use rustc_hash::FxHashSet;

use super::{Cell, Query, Row, Selection};
use crate::{Interner, Jagged, Profile};

/// Numbers the frames so that those which the keys do not tell apart share a number.
pub struct Classes {
    pub cells: Vec<Vec<Cell>>,
    /// For each frame of each inline chain; `None` where the filter hides it.
    pub by_chain: Jagged<Option<u32>>,
}

impl Classes {
    pub fn new(query: &Query, profile: &Profile, selection: &Selection) -> Self {
        let mut cells = Interner::<Vec<Cell>>::default();
        let by_chain = profile.names.inline_chains.map(|frame| {
            let of_frame = query.keys.iter().filter_map(|key| key.of_frame(frame, profile));
            let is_hidden = query.named_only && frame.function.is_err();
            (selection.has_frame(frame) && !is_hidden)
                .then(|| cells.intern(of_frame.collect()) as u32)
        });
        Self { cells: cells.into_values(), by_chain }
    }

    /// For each inline chain, whether it can count for one of the rows.
    pub fn chains_of(&self, rows: &[&Row]) -> Vec<bool> {
        let asked: FxHashSet<_> = rows.iter().flat_map(|row| &row.cells).collect();
        let is_asked: Vec<_> =
            self.cells.iter().map(|cells| cells.iter().all(|cell| asked.contains(cell))).collect();
        let counts = |class: &u32| is_asked[*class as usize];
        self.by_chain.iter().map(|classes| classes.iter().flatten().any(counts)).collect()
    }
}
