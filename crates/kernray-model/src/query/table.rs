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
            let all = || profile.recording.samples_of(event);
            all().next()?;
            let is_unnamed = |it: &&Sample| profile.names.leaf(it.stack.leaf).function.is_err();
            let weigh =
                || (all().map(Weight::of).sum(), all().filter(is_unnamed).map(Weight::of).sum());
            let sum = || sum_stacks(profile, &self.keys, selection.in_context(event), Weight::of);
            let ((whole, unnamed), stacks) = rayon::join(weigh, sum);
            let graph = self.graph.filter(|_| profile.recording.events[event].has_stacks);
            let (rows, graphs) = rayon::join(
                || Rows::sum(self, profile, &classes, &stacks, graph.is_some()),
                || graph.map(|graph| GraphBuilder::new(profile, &stacks, graph, self.children)),
            );
            let (selected, rows) = (rows.selected, rows.sorted(whole, graphs));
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
        let whole = profile.recording.samples_of(event).map(Weight::of).sum();
        let chains = classes.chains_of(rows);
        let may_count = |sample: &&Sample| {
            let mut stack = profile.recording.stack(sample.stack);
            stack.any(|frame| chains[profile.names.inline_chain(frame).index()])
        };
        let samples = selection.in_context(event).filter(may_count);
        let stacks = sum_stacks(profile, &self.keys, samples, Weight::of);
        let occurrences = Rows::sum(self, profile, &classes, &stacks, true).occurrences_of(rows);
        let graphs = GraphBuilder::new(profile, &stacks, graph, self.children);
        graphs.build_all(&occurrences, whole, self.keys.contains(&Key::Sym))
    }
}
