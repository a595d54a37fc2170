use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{Cell, Weight};
use crate::{FunctionId, Interner, Jagged, ObjectId, Profile, Reason, Sample};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Callers above what they call. perf's word for this order is "caller".
    Down,
    /// Functions above their callers. perf's word is "callee".
    Up,
}

/// The call tree to hang under each row.
#[derive(Clone, Copy, Debug)]
pub struct Graph {
    pub direction: Direction,
    /// Branches below this percentage of the whole are left out.
    pub least_percent: f64,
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
}

/// Where a row stands in one sample's stack, counting from the leaf.
#[derive(Clone, Copy)]
pub(super) struct Occurrence {
    pub sample: u32,
    pub innermost: u32,
    pub outermost: u32,
}

/// Every function of a stack has a tree, so together they grow with the square of its depth.
const DEEPEST: usize = 1024;

type Node = (ObjectId, Result<FunctionId, Reason>);

/// The part of a stack that is still to be hung into a tree.
#[derive(Clone, Copy)]
struct Path<'a> {
    nodes: &'a [u32],
    weight: Weight,
}

pub(super) struct Grower<'a> {
    profile: &'a Profile,
    samples: &'a [Sample],
    pub graph: Graph,
    children: bool,
    nodes: Vec<Node>,
    /// Each sample's stack as indexes of `nodes`, innermost first.
    stacks: Jagged<u32>,
}

impl<'a> Grower<'a> {
    pub fn new(profile: &'a Profile, samples: &'a [Sample], graph: Graph, children: bool) -> Self {
        let mut nodes = Interner::<Node>::default();
        let mut by_spot = Jagged::default();
        for sites in profile.names.inline_chains.iter() {
            by_spot.push(sites.iter().map(|it| nodes.intern((it.object, it.function)) as u32));
        }
        let of_frame = |frame| by_spot.get(profile.names.inline_chain(frame).index());
        let of_sample = |it: &Sample| profile.recording.stack(it.stack).flat_map(of_frame).copied();
        let stacks = samples.iter().map(of_sample).collect();
        Self { profile, samples, graph, children, nodes: nodes.into_values(), stacks }
    }

    /// One tree for each row. A row that names a function is itself the root of its tree.
    pub fn grow_all(
        &self,
        rows: &[Vec<Occurrence>],
        whole: Weight,
        rows_name_functions: bool,
    ) -> Vec<Vec<Branch>> {
        let root = usize::from(rows_name_functions);
        let path = |at: &Occurrence| {
            let sample = &self.samples[at.sample as usize];
            let stack = self.stacks.get(at.sample as usize);
            let nodes = match self.graph.direction {
                Direction::Up => &stack[at.innermost as usize + root..],
                Direction::Down if self.children => &stack[..at.outermost as usize + 1 - root],
                Direction::Down => stack,
            };
            Path { nodes, weight: Weight::of(sample) }
        };
        rows.par_iter().map(|row| self.grow(row.iter().map(path).collect(), whole)).collect()
    }

    /// Only branches that will be shown are ever built: that is what makes call graphs cheap.
    fn grow(&self, paths: Vec<Path>, whole: Weight) -> Vec<Branch> {
        let mut tree = Vec::new();
        let mut pending = self.fork(paths, 0, whole);
        while let Some((branch, paths)) = pending.pop() {
            if branch.depth + 1 < DEEPEST {
                pending.extend(self.fork(paths, branch.depth + 1, whole));
            }
            tree.push(branch);
        }
        tree
    }

    /// Groups paths by their next node, lightest first.
    fn fork<'p>(
        &self,
        paths: Vec<Path<'p>>,
        depth: usize,
        whole: Weight,
    ) -> Vec<(Branch, Vec<Path<'p>>)> {
        let mut groups = FxHashMap::<u32, Vec<Path>>::default();
        for path in paths {
            let step = match self.graph.direction {
                Direction::Up => path.nodes.split_first(),
                Direction::Down => path.nodes.split_last(),
            };
            if let Some((&node, nodes)) = step {
                groups.entry(node).or_default().push(Path { nodes, ..path });
            }
        }
        let branch = |(node, paths): (u32, Vec<Path<'p>>)| {
            let (object, function) = self.nodes[node as usize];
            let weight: Weight = paths.iter().map(|path| path.weight).sum();
            let shown = weight.percent_of(whole) >= self.graph.least_percent;
            shown.then_some((Branch { depth, object, function, weight }, paths))
        };
        let mut branches: Vec<_> = groups.into_iter().filter_map(branch).collect();
        branches.sort_unstable_by(|(a, _), (b, _)| {
            let (left, right) = (Cell::Sym(a.object, a.function), Cell::Sym(b.object, b.function));
            a.weight.cmp(&b.weight).then_with(|| right.order(&left, self.profile))
        });
        branches
    }
}
