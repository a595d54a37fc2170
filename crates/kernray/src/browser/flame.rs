//! The flame graph page. As in the SVG, the root is at the top and siblings go by name.

use std::cmp::Reverse;
use std::iter::successors;
use std::ops::Range;

use itertools::Itertools;
use kernray_model::query::{CallTree, NodeKey, Selection, Weight};
use kernray_model::words::counted;
use kernray_model::{EventId, Profile};
use kernray_views::flame::Label;
use rustc_hash::FxHashMap;

use super::action::Action;
use super::cursor::{Cursor, Step};
use super::page::{Reply, around};
use super::search::Search;

const ROOT: usize = 0;

pub struct Flame {
    tree: CallTree<NodeKey>,
    totals: Vec<Weight>,
    /// What shares are of.
    base: Weight,
    /// Every node but the root, in the order of their parents.
    by_parent: Vec<usize>,
    /// The nodes that were given the whole width, the latest last.
    zooms: Vec<usize>,
    width: usize,
    /// What is wide enough to be drawn, by depth.
    pub rows: Vec<Vec<Tile>>,
    /// The chosen node. The cursor is on its row.
    pub node: usize,
    pub cursor: Cursor,
    pub search: Search,
    /// The nodes that the search finds and that lie under no other such, heaviest first.
    found: Vec<usize>,
}

pub struct Tile {
    pub node: usize,
    pub cells: Range<usize>,
    pub label: Label,
}

impl Flame {
    /// `None` without samples.
    pub fn new(selection: &Selection, event: EventId, base: Weight, width: usize) -> Option<Self> {
        let profile = selection.profile;
        let mut tree = CallTree::new(profile.recording.has_several_owners());
        let leaves = tree.insert(profile, selection.stacks(event), |key| key);
        let totals = tree.totals(leaves);
        let by_parent = tree.nodes().skip(1).sorted_by_key(|&node| tree.parent(node)).collect();
        let (zooms, rows, cursor, search, found) = Default::default();
        let mut flame = Self {
            tree,
            totals,
            base,
            by_parent,
            zooms,
            width,
            rows,
            node: ROOT,
            cursor,
            search,
            found,
        };
        flame.lay_out(profile, width);
        (!flame.totals[ROOT].is_empty()).then_some(flame)
    }

    fn children(&self, node: usize) -> &[usize] {
        let start = |node| self.by_parent.partition_point(|&it| self.tree.parent(it) < Some(node));
        &self.by_parent[start(node)..start(node + 1)]
    }

    /// From the node itself up to the root.
    fn ancestors(&self, node: usize) -> impl Iterator<Item = usize> {
        successors(Some(node), |&node| self.tree.parent(node))
    }

    pub fn lay_out(&mut self, profile: &Profile, width: usize) {
        let zoom = self.zooms.last().copied().unwrap_or(ROOT);
        let label = |node| Label::of(*self.tree.label(node), profile);
        let whole_row = |node| vec![Tile { node, cells: 0..width, label: label(node) }];
        let mut rows = self.ancestors(zoom).map(whole_row).collect_vec();
        rows.reverse();

        let cells =
            |node: usize| self.totals[node].percent_of(self.totals[zoom]) / 100.0 * width as f64;
        // The drawn nodes of the last row, each with its left edge before rounding.
        let mut parents = vec![(zoom, 0.0)];
        while !parents.is_empty() {
            let mut row = Vec::new();
            for (parent, mut left) in std::mem::take(&mut parents) {
                let children = self.children(parent).iter().map(|&node| (label(node), node));
                for (label, node) in children.sorted() {
                    let right: f64 = left + cells(node);
                    let cells = left.round() as usize..width.min(right.round() as usize);
                    if !cells.is_empty() {
                        row.push(Tile { node, cells, label });
                        parents.push((node, left));
                    }
                    left = right;
                }
            }
            rows.extend((!row.is_empty()).then_some(row));
        }
        (self.rows, self.width) = (rows, width);
        let drawn = self.ancestors(self.node).find(|&node| self.is_drawn(node));
        self.choose(drawn.unwrap_or(ROOT));
    }

    fn depth(&self, node: usize) -> usize {
        self.ancestors(node).count() - 1
    }

    fn is_drawn(&self, node: usize) -> bool {
        self.rows.get(self.depth(node)).is_some_and(|row| row.iter().any(|tile| tile.node == node))
    }

    fn choose(&mut self, node: usize) {
        (self.node, self.cursor.at) = (node, self.depth(node));
    }

    pub fn act(&mut self, action: Action, profile: &Profile) -> Option<Reply> {
        match action {
            Action::Move(step) => self.climb(step),
            Action::Expand | Action::Collapse => {
                let row = &self.rows[self.cursor.at];
                let here = row.iter().position(|tile| tile.node == self.node)?;
                self.choose(row[around(here, row.len(), action == Action::Expand)].node);
            }
            Action::Enter if self.node != self.zooms.last().copied().unwrap_or(ROOT) => {
                self.zooms.push(self.node);
                self.lay_out(profile, self.width);
            }
            Action::Search => {
                self.search.restart();
                self.found.clear();
            }
            Action::FindAgain(forwards) => return self.visit(forwards, profile),
            Action::Back if !self.search.text.is_empty() => {
                self.search.text.clear();
                self.found.clear();
            }
            Action::Back if self.zooms.pop().is_some() => self.lay_out(profile, self.width),
            Action::Back | Action::Close | Action::Flames => return Some(Reply::Close),
            Action::Annotate | Action::Why | Action::GoToRow => {
                let NodeKey::Function(object, function, _) = *self.tree.label(self.node) else {
                    return Some(Reply::Say("This box is no function".into()));
                };
                return Some(match (action, function) {
                    (Action::GoToRow, _) => Reply::GoToRow((object, function)),
                    (Action::Annotate, Ok(function)) => Reply::Annotate(function),
                    _ => Reply::Explain((object, function)),
                });
            }
            _ => {}
        }
        None
    }

    /// Up goes to callers, and down to the heaviest callees.
    fn climb(&mut self, step: Step) {
        let from = self.cursor.at;
        self.cursor.step(step, self.rows.len());
        let heaviest_child = |&(node, depth): &(usize, usize)| {
            let below = self.rows.get(depth + 1)?.iter().map(|tile| tile.node);
            let children = below.filter(|&it| self.tree.parent(it) == Some(node));
            Some((children.min_by_key(|&it| Reverse(self.totals[it]))?, depth + 1))
        };
        let node = match self.cursor.at.checked_sub(from) {
            Some(down) => {
                let path = successors(Some((self.node, from)), heaviest_child);
                path.take(down + 1).last().map(|(node, _)| node)
            }
            None => self.ancestors(self.node).nth(from - self.cursor.at),
        };
        self.choose(node.unwrap_or(ROOT));
    }

    pub fn is_match(&self, key: NodeKey, profile: &Profile) -> bool {
        matches!(key, NodeKey::Function(..)) && self.search.finds(&Label::of(key, profile).name)
    }

    pub fn key(&self, tile: &Tile) -> NodeKey {
        *self.tree.label(tile.node)
    }

    /// Runs the search.
    pub fn find(&mut self, profile: &Profile) {
        let (mut known, mut found) = (FxHashMap::default(), Vec::new());
        let mut is_within = vec![false; self.totals.len()];
        for node in self.tree.nodes() {
            let key = *self.tree.label(node);
            is_within[node] = self.tree.parent(node).is_some_and(|parent| is_within[parent]);
            if !is_within[node] && *known.entry(key).or_insert_with(|| self.is_match(key, profile))
            {
                is_within[node] = true;
                found.push(node);
            }
        }
        found.sort_by_key(|&node| Reverse(self.totals[node]));
        self.found = found;
    }

    /// Goes to the next match, and zooms as far as it takes to show it.
    fn visit(&mut self, forwards: bool, profile: &Profile) -> Option<Reply> {
        let here = self.found.iter().position(|&node| node == self.node);
        let next = here.map_or(0, |here| around(here, self.found.len(), forwards));
        let Some(&node) = self.found.get(next) else {
            return Some(Reply::Say("Nothing was found; / searches".into()));
        };
        for zooms in [Vec::new(), vec![node]] {
            if !self.is_drawn(node) {
                self.zooms = zooms;
                self.lay_out(profile, self.width);
            }
        }
        self.choose(node);
        None
    }

    /// The zoom and the search. Not yet escaped.
    pub fn scope(&self) -> String {
        let share = |weight: Weight| weight.percent_of(self.base);
        let zoom = self.zooms.last().filter(|&&node| node != ROOT);
        let zoom = zoom.map(|&node| format!("zoomed to {:.2}%", share(self.totals[node])));
        let matched = share(self.found.iter().map(|&node| self.totals[node]).sum());
        let text = &self.search.text;
        let search = (!text.is_empty()).then(|| format!("/{text} matches {matched:.2}%"));
        zoom.into_iter().chain(search).join(", ")
    }

    /// The chosen node's figures, and its label.
    pub fn describe(&self, profile: &Profile) -> (String, Label) {
        let total = self.totals[self.node];
        let callees: Weight = self.children(self.node).iter().map(|&it| self.totals[it]).sum();
        let (period, samples) =
            (total.period.saturating_sub(callees.period), total.samples - callees.samples);
        let [share, own] = [total, Weight { period, samples }].map(|it| it.percent_of(self.base));
        let figures = format!("{share:.2}% ({}), self {own:.2}%", counted(total.samples, "sample"));
        (figures, Label::of(*self.tree.label(self.node), profile))
    }
}
