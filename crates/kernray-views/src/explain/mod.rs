//! Where each name came from, what has none, and why. This prints [`Names`] and decides nothing.
//!
//! [`Names`]: kernray_model::Names

mod address;
mod json;
mod provenance;
mod row;
mod text;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use kernray_model::query::Filter;
use kernray_model::{Machine, Object, Profile, Reason};

pub use address::{Derivation, Interpretation};
pub use row::write_row;

/// The account of a whole recording.
pub struct Explanation<'a> {
    profile: &'a Profile,
    /// Most unnamed samples first, as are each one's objects.
    machines: Vec<(&'a Machine, Vec<Coverage<'a>>)>,
}

/// How many of one object's samples have names.
struct Coverage<'a> {
    object: &'a Object,
    samples: u64,
    /// Has an entry, perhaps of 0, for every reason that some frame in the object has.
    unnamed: BTreeMap<Reason, u64>,
}

impl Coverage<'_> {
    fn unnamed_samples(&self) -> u64 {
        self.unnamed.values().sum()
    }
}

/// How many samples have no name, and how many there are.
fn unnamed_and_all(objects: &[Coverage]) -> (u64, u64) {
    let sum = |of: fn(&Coverage) -> u64| objects.iter().map(of).sum();
    (sum(|coverage| coverage.unnamed_samples()), sum(|coverage| coverage.samples))
}

impl<'a> Explanation<'a> {
    /// Covers the objects that the filter lets through.
    pub fn new(profile: &'a Profile, filter: &Filter) -> Self {
        let Profile { recording, names } = profile;
        let selection = filter.select(profile);
        let mut coverages = BTreeMap::new();
        // Unlike in `samples_by_frame`, idle samples count.
        let mut by_frame = vec![0; recording.frames.len()];
        recording.samples.iter().for_each(|it| by_frame[it.stack.leaf.index()] += it.count);
        let chains = names.by_inline_chain(&by_frame);
        for (frame, samples) in chains.filter(|(frame, _)| selection.has_frame(frame)) {
            let object = &names.objects[frame.object];
            let fresh = Coverage { object, samples: 0, unnamed: BTreeMap::new() };
            let coverage = coverages.entry(frame.object).or_insert(fresh);
            coverage.samples += samples;
            if let Err(reason) = frame.function {
                *coverage.unnamed.entry(reason).or_default() += samples;
            }
        }
        let order = |it: &Coverage<'a>| {
            (Reverse((it.unnamed_samples(), it.samples)), &it.object.name, &it.object.path)
        };
        let mut machines: Vec<_> = recording.machines.iter().map(|m| (m, Vec::new())).collect();
        for coverage in coverages.into_values().sorted_by_key(order) {
            machines[coverage.object.machine.index()].1.push(coverage);
        }
        machines.retain(|(_, objects)| !objects.is_empty());
        machines.sort_by_key(|(_, objects)| Reverse(unnamed_and_all(objects)));
        Self { profile, machines }
    }
}
