use std::hash::Hash;
use std::ops::AddAssign;

use kernray_model::{FrameId, Interner, Jagged, Profile, Sample};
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
        let mut by_spot = Jagged::default();
        for sites in names.inline_chains.iter() {
            by_spot.push(sites.iter().rev().map(|site| number(Entry::of_site(site, profile))));
        }

        let labels = |&frame: &FrameId| by_spot.get(names.inline_chain(frame).index());
        let mut child = |parent, &label: &u32| self.nodes.intern((parent, label)) as u32;
        let mut callers = FxHashMap::default();
        let descend = |sample: &Sample| {
            let machine = machines.get(recording.leaf(sample).machine.index());
            let command = &commands[recording.task(sample).comm.index()];
            let groups = machine.into_iter().chain(command).fold(root, &mut child);
            let caller = *callers.entry((groups, sample.stack.callers)).or_insert_with(|| {
                let frames = recording.callers(sample.stack).iter().rev();
                frames.flat_map(labels).fold(groups, &mut child)
            });
            labels(&sample.stack.leaf).iter().fold(caller, &mut child)
        };
        samples.map(descend).collect()
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn parent(&self, node: usize) -> Option<usize> {
        (node > 0).then(|| self.nodes[node].0 as usize)
    }

    pub fn labels(&self) -> &Interner<L> {
        &self.labels
    }

    /// An index of [`Self::labels`].
    pub fn label_of(&self, node: usize) -> usize {
        self.nodes[node].1 as usize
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
        for (node, &(parent, _)) in self.nodes.iter().enumerate().skip(1).rev() {
            let weight = weights[node];
            weights[parent as usize] += weight;
        }
        weights
    }
}
