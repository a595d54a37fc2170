//! Compares where the samples fell.

use kernray_model::query::{Cost, Filter, Key, NodeKey, StackSum, attribute, sum_stacks};
use kernray_model::{Interner, Sample};
use rustc_hash::FxHashMap;

use super::statistics::{Change, Confidence, Estimate, Moments};
use super::subject::{Labeller, RowKey};
use super::{Comparison, Measure, Row, Side, Sides, are_exact};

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
        let mut subjects = Interner::default();
        let costs = self.sides.map(|side| self.costs(side, &mut subjects));
        let parts = |index: usize| {
            costs.each_ref().map(|costs| costs.get(index).copied().unwrap_or_default().total)
        };
        let mut rows: Vec<_> = subjects.into_values().into_iter().zip((0..).map(parts)).collect();
        rows.retain(|(_, parts)| parts.iter().any(|part| part.samples > 0 || part.sum > 0.0));
        let (confidence, wholes) =
            (Confidence::bonferroni(rows.len()), self.sides.map(Side::whole));
        let row = |(subject, parts): (_, [Moments; 2])| {
            let (values, change) = self.estimate_change(confidence, parts, wholes);
            let (counts, values) = (parts.map(|part| part.samples), values.map(Some));
            Row { subject, counts, values, unit: self.unit(), change: Some(change) }
        };
        let measure = if self.absolute { Measure::Amount } else { Measure::Share };
        Comparison::new(self.sides, measure, self.keys, rows.into_iter().map(row).collect())
    }

    /// Of each subject on one side. It numbers the subjects that are new.
    fn costs(&self, side: Side, subjects: &mut Interner<RowKey>) -> Vec<Cost<Moments>> {
        let (profile, selection) = (side.profile, self.filter.select(side.profile));
        let (labeller, mut known) = (Labeller::new(&self.sides, profile), FxHashMap::default());
        let classes = profile.names.inline_chains.map(|frame| {
            let key = selection.has_frame(frame).then(|| NodeKey::of_frame(frame, profile))?;
            let number = || subjects.intern(RowKey::of(&labeller.label(key), self.keys)) as u32;
            Some(*known.entry(key).or_insert_with(number))
        });
        let stacks = side.stacks(&[], |sum| selection.has_context(sum));
        attribute(profile, &stacks, self.children, &classes, |_, class| class, |_, _| {})
    }

    pub(super) fn unit(&self) -> &'static str {
        let Side { profile, event, .. } = self.sides[1];
        if self.absolute { profile.recording.events[event].unit } else { "percent" }
    }

    /// A part's value on each side, and the change.
    pub(super) fn estimate_change(
        &self,
        confidence: Confidence,
        parts: [Moments; 2],
        wholes: [Moments; 2],
    ) -> ([f64; 2], Change) {
        let estimate = if self.absolute { Confidence::amount } else { Confidence::share };
        let mut estimates = [0, 1].map(|side| estimate(confidence, parts[side], wholes[side]));
        if are_exact(self.sides) {
            estimates = estimates.map(|it| Estimate::exact(it.value));
        }
        let base = if self.absolute { wholes[0].sum.max(1.0) } else { 100.0 };
        (estimates.map(|it| it.value), Change::between(estimates).in_percent_of(base))
    }
}

impl Side<'_> {
    /// All of the event's samples, whatever the filter.
    pub(super) fn whole(self) -> Moments {
        let mut whole = Moments::default();
        self.sums.iter().for_each(|it| whole += it.moments);
        whole
    }

    pub(super) fn stacks(
        self,
        keys: &[Key],
        is_wanted: impl Fn(&Sample) -> bool,
    ) -> Vec<StackSum<Moments>> {
        let wanted = self.sums.iter().filter(|it| is_wanted(&it.sum));
        sum_stacks(self.profile, keys, wanted, |it| it.moments)
    }
}
