//! One event's table as a list of lines, with the call trees that are open. A tree is summed only
//! when its row is opened.

use std::hash::BuildHasher;

use kernray_model::query::{Branch, Cell, Graph, Query, Row, Table, Weight};
use kernray_model::{FunctionId, ObjectId, Profile, Reason};
use kernray_views::report::{self, Report, tree};
use kernray_views::{Grid, Look, label};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::Setup;
use super::choices::Choices;
use super::page::Subject;

/// The columns before a row, and before a tree.
const GUTTER: usize = 2;
const MARGIN: usize = 4;

/// Stands for a row or a path down its tree, in this profile and the next.
pub type Id = u64;

pub struct Outline<'a> {
    profile: &'a Profile,
    pub query: Query,
    pub table: Table,
    /// The table's base, before the user made it relative.
    pub all: Weight,
    pub has_stacks: bool,
    graph: Graph,
    grid: Grid,
    look: Look,
    /// Of each row.
    ids: Vec<Id>,
    trees: FxHashMap<usize, Vec<Node>>,
    pub lines: Vec<Line>,
}

struct Node {
    branch: Branch,
    id: Id,
    /// It begins a run of branches, which open and close together.
    can_open: bool,
}

pub struct Line {
    pub id: Id,
    pub row: usize,
    /// `None` for the row itself.
    branch: Option<(Branch, tree::TreeLine)>,
    /// `None` if there is nothing to open.
    pub is_open: Option<bool>,
}

impl Line {
    /// 0 for a row.
    pub fn depth(&self) -> usize {
        self.branch.as_ref().map_or(0, |(branch, _)| branch.depth + 1)
    }
}

impl<'a> Outline<'a> {
    pub fn new(
        profile: &'a Profile,
        setup: &Setup,
        choices: &Choices,
        query: Query,
        mut table: Table,
        look: Look,
    ) -> Self {
        let all = table.base;
        let graph = Graph { direction: choices.direction, ..setup.graph };
        if choices.is_relative {
            table.base = table.selected;
        }
        let look = choices.cursor.look(look);
        let report = Report { profile, query: &query, tables: &[], layout: &setup.layout };
        let (grid, _) = report.grid(&table, look.narrowed(GUTTER));
        let id = |row: &Row| row.cells.iter().fold(0, |id, cell| extend(profile, id, cell));
        let ids = table.rows.iter().map(id).collect();
        let event = profile.recording.events.get(table.event.index());
        let has_stacks = setup.has_read_stacks && event.is_some_and(|event| event.has_stacks);
        let (trees, lines) = Default::default();
        Self { profile, query, table, all, has_stacks, graph, grid, look, ids, trees, lines }
    }

    /// Lists the rows that match `search`, and what is open under them.
    pub fn lay_out(&mut self, search: &str, open: &FxHashSet<Id>) {
        let search = search.to_lowercase();
        let mut rows: Vec<_> = (0..self.ids.len()).collect();
        rows.retain(|&row| search.is_empty() || self.matches(row, &search));
        self.grow(rows.iter().copied().filter(|&row| open.contains(&self.ids[row])).collect());
        self.lines.clear();
        for row in rows {
            let id = self.ids[row];
            let is_open = self.has_stacks.then(|| open.contains(&id));
            self.lines.push(Line { id, row, branch: None, is_open });
            if is_open == Some(true) {
                self.lay_out_tree(row, open);
            }
        }
    }

    fn matches(&self, row: usize, search: &str) -> bool {
        let holds = |text: &String| text.to_lowercase().contains(search);
        let (row, names) = (&self.table.rows[row], &self.profile.names);
        let Some(function) = report::function_of(row) else {
            return row.cells.iter().any(|cell| label::cell(self.profile, cell).iter().any(holds));
        };
        holds(&label::function(names, function))
            || function.is_ok_and(|id| names.functions[id].aliases.iter().any(holds))
    }

    fn lay_out_tree(&mut self, row: usize, open: &FxHashSet<Id>) {
        let mut closed_at = usize::MAX;
        let is_shown = |node: &&Node| {
            let is_shown = node.branch.depth <= closed_at;
            if is_shown {
                let is_closed = node.can_open && !open.contains(&node.id);
                closed_at = if is_closed { node.branch.depth } else { usize::MAX };
            }
            is_shown
        };
        let nodes: Vec<_> = self.trees[&row].iter().filter(is_shown).collect();
        let branches: Vec<_> = nodes.iter().map(|node| node.branch.clone()).collect();
        let look = self.look.narrowed(MARGIN + 1);
        let scale = tree::Scale { base: self.table.base, ..Default::default() };
        for drawn in tree::draw(&self.profile.names, &branches, scale, look) {
            let Node { branch, id, can_open } = nodes[drawn.index];
            let is_open = can_open.then(|| open.contains(id));
            self.lines.push(Line { id: *id, row, branch: Some((branch.clone(), drawn)), is_open });
        }
    }

    /// Sums the trees that these rows lack, all in one pass. The least share that a branch must
    /// have is one of its row, so that a light row has a tree too.
    fn grow(&mut self, mut rows: Vec<usize>) {
        rows.retain(|row| !self.trees.contains_key(row));
        let asked: Vec<_> = rows.iter().map(|&row| &self.table.rows[row]).collect();
        let Some(lightest) = asked.iter().map(|row| row.total).min() else { return };
        let share = lightest.percent_of(self.table.whole) / 100.0;
        let graph = Graph { least_percent: self.graph.least_percent * share, ..self.graph };
        let trees = self.query.trees(self.profile, self.table.event, &asked, graph);
        for (row, mut branches) in rows.into_iter().zip(trees) {
            let total = self.table.rows[row].total;
            branches.retain(|branch| branch.weight.percent_of(total) >= self.graph.least_percent);
            self.trees.insert(row, nodes(self.profile, self.ids[row], branches));
        }
    }

    /// A line and all that lies under it.
    pub fn subtree(&mut self, line: usize) -> Vec<Id> {
        let (Line { id, row, .. }, depth) = (&self.lines[line], self.lines[line].depth());
        let (id, row) = (*id, *row);
        self.grow(vec![row]);
        let tree = &self.trees[&row];
        let start = tree.iter().position(|node| node.id == id).map_or(0, |index| index + 1);
        let under = tree[start..].iter().take_while(|node| node.branch.depth >= depth);
        under.map(|node| node.id).chain([id]).collect()
    }

    /// The rows and branches that the text report would show.
    pub fn all_but_the_lightest(&mut self) -> Vec<Id> {
        let (whole, least) = (self.table.base, self.graph.least_percent);
        let counts = |weight: Weight| weight.percent_of(whole) >= least;
        let rows = self.lines.iter().filter(|line| line.branch.is_none()).map(|line| line.row);
        let rows: Vec<_> = rows.filter(|&row| counts(self.table.rows[row].total)).collect();
        self.grow(rows.clone());
        let nodes =
            rows.iter().flat_map(|row| &self.trees[row]).filter(|node| counts(node.branch.weight));
        nodes.map(|node| node.id).chain(rows.iter().map(|&row| self.ids[row])).collect()
    }

    /// Of the row that a line is, or hangs under.
    pub fn row_id(&self, line: &Line) -> Id {
        self.ids[line.row]
    }

    pub fn object(&self, line: &Line) -> Option<ObjectId> {
        match &line.branch {
            Some((branch, _)) => Some(branch.object),
            None => report::object_of(&self.table.rows[line.row]),
        }
    }

    pub fn function(&self, line: &Line) -> Option<Result<FunctionId, Reason>> {
        match &line.branch {
            Some((branch, _)) => Some(branch.function),
            None => report::function_of(&self.table.rows[line.row]),
        }
    }

    /// A function's row: of those, the one most like the row of the line `near`.
    pub fn own_row(&self, (object, function): Subject, near: Option<&Line>) -> Option<Id> {
        let function = Cell::Sym(object, function);
        let here = near.map_or(&[][..], |line| &self.table.rows[line.row].cells);
        let rows =
            self.table.rows.iter().zip(&self.ids).filter(|(row, _)| row.cells.contains(&function));
        let differences = |row: &Row| row.cells.iter().zip(here).filter(|(a, b)| a != b).count();
        rows.min_by_key(|(row, _)| differences(row)).map(|(_, &id)| id)
    }

    pub fn headings(&self) -> String {
        format!("{:GUTTER$}{}", "", self.grid.headings())
    }

    /// Painted.
    pub fn text(&self, line: &Line) -> String {
        let mark = line.is_open.map_or(' ', |is_open| if is_open { '-' } else { '+' });
        match &line.branch {
            None => format!("{mark:GUTTER$}{}", self.grid.row(line.row)),
            Some((_, drawn)) => format!("{:MARGIN$}{}{mark}{}", "", drawn.guides, drawn.text),
        }
    }
}

fn nodes(profile: &Profile, row: Id, branches: Vec<Branch>) -> Vec<Node> {
    let mut nodes: Vec<Node> = Vec::with_capacity(branches.len());
    let mut forks = vec![false; branches.len()];
    // The latest node at each depth of the current path.
    let mut path: Vec<usize> = Vec::new();
    for (index, branch) in branches.into_iter().enumerate() {
        if let Some(&sibling) = path.get(branch.depth) {
            (forks[sibling], forks[index]) = (true, true);
        }
        path.truncate(branch.depth);
        let parent = path.last().map_or(row, |&parent| {
            nodes[parent].can_open = true;
            nodes[parent].id
        });
        let id = extend(profile, parent, &Cell::Sym(branch.object, branch.function));
        nodes.push(Node { branch, id, can_open: false });
        path.push(index);
    }
    nodes.iter_mut().zip(forks).for_each(|(node, is_fork)| node.can_open &= is_fork);
    nodes
}

/// Goes by names, since ids differ from one live profile to the next.
fn extend(profile: &Profile, id: Id, cell: &Cell) -> Id {
    let Profile { recording, names } = profile;
    let object = |id: ObjectId| {
        let object = &names.objects[id];
        (recording.machines[object.machine].role, &object.path, object.build_id)
    };
    match *cell {
        Cell::Dso(within) => FxBuildHasher.hash_one((id, object(within))),
        Cell::Sym(within, function) => {
            let function = function.map(|id| &names.functions[id]);
            // An inlined function has the address of whichever copy was sampled.
            let function = function.map(|it| (&it.name, (!it.inlined).then_some(it.address)));
            FxBuildHasher.hash_one((id, object(within), function))
        }
        _ => FxBuildHasher.hash_one((id, label::cell(profile, cell))),
    }
}
