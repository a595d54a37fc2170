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

use kernray_model::query::Filter;
use kernray_model::{Machine, Object, Profile, Reason};

pub use address::{Derivation, Probe};
pub use row::write_row;

/// The account of a whole recording.
pub struct Explanation<'a> {
    profile: &'a Profile,
    /// Most at stake first, as are each one's objects.
    machines: Vec<(&'a Machine, Vec<Standing<'a>>)>,
}

/// How one object's samples fared.
struct Standing<'a> {
    object: &'a Object,
    samples: u64,
    /// Has an entry, perhaps of 0, for every reason that some frame in the object has.
    unnamed: BTreeMap<Reason, u64>,
}

impl Standing<'_> {
    fn unnamed_samples(&self) -> u64 {
        self.unnamed.values().sum()
    }
}

/// How many samples have no name, and how many there are.
fn stake(objects: &[Standing]) -> (u64, u64) {
    let sum = |of: fn(&Standing) -> u64| objects.iter().map(of).sum();
    (sum(|standing| standing.unnamed_samples()), sum(|standing| standing.samples))
}

impl<'a> Explanation<'a> {
    /// Covers the objects that the filter lets through.
    pub fn new(profile: &'a Profile, filter: &Filter) -> Self {
        let Profile { recording, names } = profile;
        let selection = filter.select(profile);
        let mut standings = BTreeMap::new();
        // Unlike in `samples_by_frame`, idle samples count.
        let mut by_frame = vec![0; recording.frames.len()];
        recording.samples.iter().for_each(|it| by_frame[it.stack.leaf.index()] += it.count);
        let spots = names.by_inline_chain(&by_frame);
        for (site, samples) in spots.filter(|(site, _)| selection.has_site(site)) {
            let object = &names.objects[site.object];
            let fresh = Standing { object, samples: 0, unnamed: BTreeMap::new() };
            let standing = standings.entry(site.object).or_insert(fresh);
            standing.samples += samples;
            if let Err(reason) = site.function {
                *standing.unnamed.entry(reason).or_default() += samples;
            }
        }
        let mut standings: Vec<_> = standings.into_values().collect();
        standings.sort_by_key(|s| {
            (Reverse((s.unnamed_samples(), s.samples)), &s.object.name, &s.object.path)
        });
        let mut machines: Vec<_> = recording.machines.iter().map(|m| (m, Vec::new())).collect();
        for standing in standings {
            machines[standing.object.machine.index()].1.push(standing);
        }
        machines.retain(|(_, objects)| !objects.is_empty());
        machines.sort_by_key(|(_, objects)| Reverse(stake(objects)));
        Self { profile, machines }
    }
}
