use rayon::prelude::*;

use super::classes::Classes;
use super::graph::GraphBuilder;
use super::rows::Rows;
use super::{Branch, Cell, Filter, Graph, Key, Weight, sum_stacks};
use crate::{EventId, Profile, Sample};

/// What to sum, and by what.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub keys: Vec<Key>,
    pub filter: Filter,
    /// Also count a sample for each of its callers.
    pub children: bool,
    pub graph: Option<Graph>,
    /// Rows below this percentage are left out.
    pub percent_limit: f64,
    pub order: Measure,
    /// Percentages are shares of what passes the filter.
    pub relative: bool,
    /// Samples without a name do not count, and callers without one get no row.
    pub named_only: bool,
}

/// A figure of a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Measure {
    /// Its share with its callees.
    #[default]
    Total,
    /// Its own share.
    Own,
    Samples,
    Period,
}

impl Measure {
    pub fn of(self, row: &Row) -> u64 {
        match self {
            Self::Total => row.total.period,
            Self::Own | Self::Period => row.own.period,
            Self::Samples => row.own.samples,
        }
    }
}

/// One event's rows, heaviest first.
#[derive(Debug, Default)]
pub struct Table {
    pub event: EventId,
    /// All of the event's samples, whatever the filter.
    pub whole: Weight,
    /// What percentages are shares of: the whole, unless the query says otherwise.
    pub base: Weight,
    /// The part of the whole that has no name.
    pub unnamed: Weight,
    /// The part of the whole that passes the filter, and so counts for some row.
    pub selected: Weight,
    pub rows: Vec<Row>,
}

#[derive(Debug)]
pub struct Row {
    /// One for each key.
    pub cells: Vec<Cell>,
    pub own: Weight,
    /// With its callees, if the query asked for children. Recursion counts once.
    pub total: Weight,
    pub branches: Vec<Branch>,
}

impl Query {
    /// A table for each event that has samples.
    pub fn run(&self, profile: &Profile) -> Vec<Table> {
        let selection = self.filter.select(profile);
        let classes = Classes::new(self, profile, &selection);
        let table = |event: EventId| {
            let all = || profile.recording.samples_of(event);
            all().next()?;
            let is_unnamed = |it: &&Sample| profile.names.leaf(it.stack.leaf).function.is_err();
            let weigh =
                || (all().map(Weight::of).sum(), all().filter(is_unnamed).map(Weight::of).sum());
            let counted = || selection.in_context(event).filter(|it| self.counts(profile, it));
            let sum = || sum_stacks(profile, &self.keys, counted(), Weight::of);
            let ((whole, unnamed), mut stacks) = rayon::join(weigh, sum);
            if self.children || self.graph.is_some() {
                // Neighbours then have the same callers and rows, which stay in the cache.
                stacks.par_sort_unstable_by_key(|it| (it.task, it.stack.callers));
            }
            let graph = self.graph.filter(|_| profile.recording.events[event].has_stacks);
            let (rows, graphs) = rayon::join(
                || Rows::sum(self, profile, &classes, &stacks, graph.is_some()),
                || graph.map(|graph| GraphBuilder::new(profile, &stacks, graph, self.children)),
            );
            let base = match self {
                Self { relative: true, .. } => rows.selected,
                Self { named_only: false, .. } => whole,
                _ => all().filter(|it| self.counts(profile, it)).map(Weight::of).sum(),
            };
            let (selected, rows) = (rows.selected, rows.sorted(base, graphs));
            Some(Table { event, whole, base, unnamed, selected, rows })
        };
        (0..profile.recording.events.len()).map(EventId::from).filter_map(table).collect()
    }

    fn counts(&self, profile: &Profile, sample: &Sample) -> bool {
        !self.named_only || profile.names.leaf(sample.stack.leaf).function.is_ok()
    }

    /// The call trees of some rows of this query's table for `event`, for a view that asks only
    /// for those that are opened.
    pub fn trees(
        &self,
        profile: &Profile,
        event: EventId,
        rows: &[&Row],
        graph: Graph,
    ) -> Vec<Vec<Branch>> {
        let selection = self.filter.select(profile);
        let classes = Classes::new(self, profile, &selection);
        let whole = profile.recording.samples_of(event).map(Weight::of).sum();
        let chains = classes.chains_of(rows);
        let may_count = |sample: &&Sample| {
            let mut stack = profile.recording.stack(sample.stack);
            stack.any(|frame| chains[profile.names.inline_chain(frame).index()])
        };
        let samples =
            selection.in_context(event).filter(|it| may_count(it) && self.counts(profile, it));
        let stacks = sum_stacks(profile, &self.keys, samples, Weight::of);
        let occurrences = Rows::sum(self, profile, &classes, &stacks, true).occurrences_of(rows);
        let graphs = GraphBuilder::new(profile, &stacks, graph, self.children);
        graphs.build_all(&occurrences, whole, self.keys.contains(&Key::Sym))
    }
}
