use std::hash::Hash;
use std::ops::AddAssign;

use kernray_model::{Interner, Jagged, Profile, Sample};
use rustc_hash::FxHashMap;

use super::Entry;

/// Call paths, outermost first. Node 0 is the root, and every other comes after its parent.
///
/// Entries that are given equal labels are merged, so several profiles can share one tree.
pub struct Tree<L> {
    shows_machines: bool,
    labels: Interner<L>,
    /// A parent and a label for each.
    nodes: Interner<(u32, u32)>,
}

impl<L: Hash + Eq> Tree<L> {
    pub fn new(shows_machines: bool) -> Self {
        Self { shows_machines, labels: Interner::default(), nodes: Interner::default() }
    }

    /// Adds each sample's path, and returns the node at which it ends.
    pub fn plant<'a>(
        &mut self,
        profile: &Profile,
        samples: impl Iterator<Item = &'a Sample>,
        label: impl Fn(Entry) -> L,
    ) -> Vec<u32> {
        let Profile { recording, names } = profile;
        let mut number = |entry| self.labels.intern(label(entry)) as u32;
        let root = self.nodes.intern((u32::MAX, number(Entry::All))) as u32;
        let machines = (0..recording.machines.len()).filter(|_| self.shows_machines);
        let machines: Vec<_> = machines.map(|id| number(Entry::Machine(id.into()))).collect();
        let command = |(id, name): (usize, &String)| {
            (!name.is_empty()).then(|| number(Entry::Command(id.into())))
        };
        let commands: Vec<_> = recording.comms.iter().enumerate().map(command).collect();
        let mut by_frame = Jagged::default();
        for sites in names.sites.iter() {
            by_frame.push(sites.iter().rev().map(|site| number(Entry::of_site(site, profile))));
        }

        let mut descend = |sample: &Sample| {
            let machine = machines.get(recording.frames[recording.leaf(sample)].machine.index());
            let frames = recording.stack(sample.stack).iter().rev();
            (machine.into_iter().chain(&commands[sample.comm.index()]))
                .chain(frames.flat_map(|frame| by_frame.get(frame.index())))
                .fold(root, |parent, &label| self.nodes.intern((parent, label)) as u32)
        };
        let mut known = FxHashMap::default();
        samples.map(|s| *known.entry((s.comm, s.stack)).or_insert_with(|| descend(s))).collect()
    }

    pub fn len(&self) -> usize {
        self.nodes.values().len()
    }

    pub fn parent(&self, node: usize) -> Option<usize> {
        (node > 0).then(|| self.nodes.values()[node].0 as usize)
    }

    pub fn labels(&self) -> &[L] {
        self.labels.values()
    }

    /// An index of [`Self::labels`].
    pub fn label_of(&self, node: usize) -> usize {
        self.nodes.values()[node].1 as usize
    }

    /// Sums weights by the node at which they end.
    pub fn own<W: AddAssign + Copy + Default>(
        &self,
        weights: impl Iterator<Item = (u32, W)>,
    ) -> Vec<W> {
        let mut own = vec![W::default(); self.len()];
        weights.for_each(|(node, weight)| own[node as usize] += weight);
        own
    }

    /// From each node's own weight to that with its descendants.
    pub fn totals<W: AddAssign + Copy>(&self, mut weights: Vec<W>) -> Vec<W> {
        for (node, &(parent, _)) in self.nodes.values().iter().enumerate().skip(1).rev() {
            let weight = weights[node];
            weights[parent as usize] += weight;
        }
        weights
    }
}
