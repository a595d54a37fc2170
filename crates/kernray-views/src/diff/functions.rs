//! Compares where the samples fell.

use std::hash::Hash;

use kernray_model::Sample;
use kernray_model::query::{Filter, Key};
use rustc_hash::FxHashSet;

use super::statistics::{Change, Judge, Moments};
use super::subject::{Labeller, Subject};
use super::{Comparison, Measure, Row, Side, Sides};
use crate::flame::{Entry, Tree};

/// What to compare of two recordings' samples.
pub struct Functions<'a> {
    pub sides: Sides<'a>,
    pub filter: &'a Filter,
    /// Any of machine, dso and sym.
    pub keys: &'a [Key],
    /// Also count a sample for each of its callers.
    pub children: bool,
    /// Compare amounts, and not shares.
    pub absolute: bool,
}

impl<'a> Functions<'a> {
    pub fn compare(&self) -> Comparison<'a> {
        let mut tree = self.tree();
        let leaves = self.sides.map(|side| {
            let selection = self.filter.select(side.profile);
            let sites = side.profile.names.inline_chains.items().iter();
            let wanted = sites.filter(|site| selection.has_site(site));
            let wanted: FxHashSet<_> = wanted.map(|it| Entry::of_site(it, side.profile)).collect();
            let labeller = Labeller::new(&self.sides, side.profile);
            let subject = |entry| {
                wanted.contains(&entry).then(|| Subject::of(&labeller.label(entry), self.keys))
            };
            side.plant(&mut tree, |sample| selection.has_context(sample), subject)
        });
        let sums = leaves.map(|leaves| self.by_label(&tree, &tree.own(leaves.into_iter())));

        let is_row = |&index: &usize| {
            tree.labels()[index].is_some() && sums.iter().any(|sums| sums[index].samples > 0)
        };
        let rows: Vec<_> = (0..tree.labels().len()).filter(is_row).collect();
        let (judge, wholes) = (Judge::of_rows(rows.len()), self.sides.map(Side::whole));
        let row = |&index: &usize| {
            let parts = [sums[0][index], sums[1][index]];
            let (values, change) = self.weigh(judge, parts, wholes);
            Row {
                subject: tree.labels()[index].clone().unwrap_or_default(),
                counts: parts.map(|part| part.samples),
                values: values.map(Some),
                unit: self.unit(),
                change: Some(change),
            }
        };
        let measure = if self.absolute { Measure::Amount } else { Measure::Share };
        Comparison::new(self.sides, measure, self.keys, rows.iter().map(row).collect())
    }

    pub(super) fn tree<L: Hash + Eq>(&self) -> Tree<L> {
        Tree::new(self.sides.iter().any(|side| side.profile.recording.machines.len() > 1))
    }

    pub(super) fn unit(&self) -> &'static str {
        let Side { profile, event, .. } = self.sides[1];
        if self.absolute { profile.recording.events[event].unit } else { "percent" }
    }

    /// A part's value on each side, and the change.
    pub(super) fn weigh(
        &self,
        judge: Judge,
        parts: [Moments; 2],
        wholes: [Moments; 2],
    ) -> ([f64; 2], Change) {
        let estimate = if self.absolute { Judge::amount } else { Judge::share };
        let estimates = [0, 1].map(|side| estimate(judge, parts[side], wholes[side]));
        let base = if self.absolute { wholes[0].sum.max(1.0) } else { 100.0 };
        (estimates.map(|it| it.value), Change::between(estimates).in_percent_of(base))
    }

    fn by_label<L: Hash + Eq>(&self, tree: &Tree<L>, own: &[Moments]) -> Vec<Moments> {
        let mut sums = vec![Moments::default(); tree.labels().len()];
        // The last leaf that reached each label, so that recursion does not count again.
        let mut reached = vec![None; sums.len()];
        for leaf in (0..tree.len()).filter(|&node| own[node].samples > 0) {
            let path = std::iter::successors(Some(leaf), |&node| tree.parent(node));
            for node in path.take(if self.children { usize::MAX } else { 1 }) {
                let label = tree.label_of(node);
                if reached[label].replace(leaf) != Some(leaf) {
                    sums[label] += own[leaf];
                }
            }
        }
        sums
    }
}

impl<'a> Side<'a> {
    fn samples(self) -> impl Iterator<Item = &'a Sample> + Clone {
        self.profile.recording.samples.iter().filter(move |sample| sample.event == self.event)
    }

    fn has_periods(self) -> bool {
        self.samples().any(|sample| sample.period > 0)
    }

    /// All of the event's samples, whatever the filter.
    pub(super) fn whole(self) -> Moments {
        let (mut whole, by_period) = (Moments::default(), self.has_periods());
        self.samples().for_each(|sample| whole += Moments::of(sample, by_period));
        whole
    }

    /// Adds the wanted samples to a tree, and returns each one's node and weight.
    pub(super) fn plant<L: Hash + Eq>(
        self,
        tree: &mut Tree<L>,
        is_wanted: impl Fn(&Sample) -> bool,
        label: impl Fn(Entry) -> L,
    ) -> Vec<(u32, Moments)> {
        let (samples, by_period) = (self.samples().filter(|it| is_wanted(it)), self.has_periods());
        let nodes = tree.plant(self.profile, samples.clone(), label);
        nodes.into_iter().zip(samples.map(|sample| Moments::of(sample, by_period))).collect()
    }
}
