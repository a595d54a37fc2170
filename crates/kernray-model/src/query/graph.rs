//! The call graph under each row of a table.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{Cell, StackSum, Weight};
use crate::{FunctionId, Interner, Jagged, ObjectId, Profile, Reason};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    /// Callers above what they call. perf's word for this order is "caller".
    #[default]
    Down,
    /// Functions above their callers. perf's word is "callee".
    Up,
}

/// perf's ways to print a call graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// A tree with shares of the whole.
    #[default]
    Graph,
    /// A tree with each branch's share of its fork.
    Fractal,
    /// Call chains, with a line for each function.
    Flat,
    /// Call chains, with a line for each chain.
    Folded,
}

impl Form {
    pub fn lists_chains(self) -> bool {
        matches!(self, Self::Flat | Self::Folded)
    }
}

/// The call tree to hang under each row.
#[derive(Clone, Copy, Debug, Default)]
pub struct Graph {
    pub direction: Direction,
    pub form: Form,
    /// Branches below this percentage are left out.
    pub least_percent: f64,
}

impl Graph {
    /// No branch of a row below this percentage can be shown.
    pub(super) fn least_row(self) -> f64 {
        if self.form == Form::Fractal { 0.0 } else { self.least_percent }
    }
}

/// A node of a call tree. Trees are lists in the order in which they are printed, so that no
/// depth of recursion in a recording can exhaust our own stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Branch {
    /// 0 for a child of the row itself.
    pub depth: usize,
    pub object: ObjectId,
    pub function: Result<FunctionId, Reason>,
    pub weight: Weight,
    /// Of the chains that end here.
    pub own: Weight,
    /// Of this branch and its siblings, with those that are left out.
    pub fork: Weight,
}

/// Where a row stands in one stack, counting from the leaf.
#[derive(Clone, Copy)]
pub(super) struct Occurrence {
    pub stack: u32,
    pub innermost: u32,
    pub outermost: u32,
}

/// Every function of a stack has a tree, so together they grow with the square of its depth.
const DEEPEST: usize = 1024;

type Node = (ObjectId, Result<FunctionId, Reason>);

/// The part of a stack that is still to be added to a tree.
#[derive(Clone, Copy)]
struct Path<'a> {
    nodes: &'a [u32],
    weight: Weight,
}

type Paths<'a> = Vec<Path<'a>>;

pub(super) struct GraphBuilder<'a> {
    profile: &'a Profile,
    sums: &'a [StackSum],
    pub graph: Graph,
    children: bool,
    nodes: Vec<Node>,
    /// Each sum's stack as indexes of `nodes`, innermost first.
    stacks: Jagged<u32>,
}

impl<'a> GraphBuilder<'a> {
    pub fn new(profile: &'a Profile, sums: &'a [StackSum], graph: Graph, children: bool) -> Self {
        let mut nodes = Interner::<Node>::default();
        let by_chain =
            profile.names.inline_chains.map(|it| nodes.intern((it.object, it.function)) as u32);
        let of_frame = |frame| by_chain.get(profile.names.inline_chain(frame).index());
        let of_sum = |it: &StackSum| profile.recording.stack(it.stack).flat_map(of_frame).copied();
        let stacks = sums.iter().map(of_sum).collect();
        Self { profile, sums, graph, children, nodes: nodes.into_values(), stacks }
    }

    /// One tree for each row. A row that names a function is itself the root of its tree, but a
    /// chain stands alone, and so holds that function too.
    pub fn build_all(
        &self,
        rows: &[Vec<Occurrence>],
        whole: Weight,
        rows_name_functions: bool,
    ) -> Vec<Vec<Branch>> {
        let chains = self.graph.form.lists_chains();
        let root = usize::from(rows_name_functions && !chains);
        let path = |at: &Occurrence| {
            let stack = self.stacks.get(at.stack as usize);
            let nodes = match self.graph.direction {
                Direction::Up => &stack[at.innermost as usize + root..],
                Direction::Down if chains && at.innermost == 0 => stack,
                Direction::Down if self.children => &stack[..at.outermost as usize + 1 - root],
                Direction::Down => stack,
            };
            Path { nodes, weight: self.sums[at.stack as usize].weight }
        };
        rows.par_iter().map(|row| self.build(row.iter().map(path).collect(), whole)).collect()
    }

    /// Only branches that will be shown are ever built: that is what makes call graphs cheap.
    fn build(&self, paths: Paths, whole: Weight) -> Vec<Branch> {
        let mut tree = Vec::new();
        let mut pending = self.fork(paths, 0, whole);
        while let Some((mut branch, paths)) = pending.pop() {
            if branch.depth + 1 < DEEPEST {
                pending.extend(self.fork(paths, branch.depth + 1, whole));
            } else {
                branch.own = branch.weight;
            }
            tree.push(branch);
        }
        tree
    }

    /// Groups paths by their next node, lightest first.
    fn fork<'p>(&self, paths: Paths<'p>, depth: usize, whole: Weight) -> Vec<(Branch, Paths<'p>)> {
        let (mut groups, mut fork) = (FxHashMap::<u32, Paths>::default(), Weight::default());
        for path in paths {
            let step = match self.graph.direction {
                Direction::Up => path.nodes.split_first(),
                Direction::Down => path.nodes.split_last(),
            };
            if let Some((&node, nodes)) = step {
                groups.entry(node).or_default().push(Path { nodes, ..path });
                fork += path.weight;
            }
        }
        let base = if self.graph.form == Form::Fractal { fork } else { whole };
        let branch = |(node, paths): (u32, Paths<'p>)| {
            let (object, function) = self.nodes[node as usize];
            let weight: Weight = paths.iter().map(|path| path.weight).sum();
            (weight.percent_of(base) >= self.graph.least_percent).then(|| {
                let own = paths.iter().filter(|it| it.nodes.is_empty()).map(|it| it.weight).sum();
                (Branch { depth, object, function, weight, own, fork }, paths)
            })
        };
        let mut branches: Vec<_> = groups.into_iter().filter_map(branch).collect();
        branches.sort_unstable_by(|(a, _), (b, _)| {
            let (left, right) = (Cell::Sym(a.object, a.function), Cell::Sym(b.object, b.function));
            a.weight.cmp(&b.weight).then_with(|| right.order(&left, self.profile))
        });
        branches
    }
}
