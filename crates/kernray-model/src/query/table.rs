use super::classes::Classes;
use super::merge::merged;
use super::sums::Sums;
use super::tree::Grower;
use super::{Branch, Cell, Filter, Graph, Key, Weight};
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
}

/// One event's rows, heaviest first.
#[derive(Debug, Default)]
pub struct Table {
    pub event: EventId,
    /// All of the event's samples, whatever the filter: what percentages are shares of.
    pub whole: Weight,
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
            let all = || profile.recording.samples.iter().filter(|sample| sample.event == event);
            all().next()?;
            let is_unnamed = |it: &&Sample| profile.names.leaf(it.stack.leaf).function.is_err();
            let weigh =
                || (all().map(Weight::of).sum(), all().filter(is_unnamed).map(Weight::of).sum());
            let merge =
                || merged(profile, &self.keys, all().filter(|it| selection.has_context(it)));
            let ((whole, unnamed), samples) = rayon::join(weigh, merge);
            let graph = self.graph.filter(|_| profile.recording.events[event].has_stacks);
            let mut sums = Sums::new(self, profile, &classes, graph.is_some());
            let grower = || graph.map(|it| Grower::new(profile, &samples, it, self.children));
            let (selected, grower) = rayon::join(|| sums.add(&samples), grower);
            let rows = sums.into_rows(whole, grower);
            Some(Table { event, whole, unnamed, selected, rows })
        };
        (0..profile.recording.events.len()).map(EventId::from).filter_map(table).collect()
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
        let all = || profile.recording.samples.iter().filter(|sample| sample.event == event);
        let whole = all().map(Weight::of).sum();
        let spots = classes.spots_of(rows);
        let may_count = |sample: &&Sample| {
            let mut stack = profile.recording.stack(sample.stack);
            stack.any(|frame| spots[profile.names.inline_chain(frame).index()])
                && selection.has_context(sample)
        };
        let samples = merged(profile, &self.keys, all().filter(may_count));
        let mut sums = Sums::new(self, profile, &classes, true);
        sums.add(&samples);

        let grower = Grower::new(profile, &samples, graph, self.children);
        grower.grow_all(&sums.occurrences_of(rows), whole, self.keys.contains(&Key::Sym))
    }
}
