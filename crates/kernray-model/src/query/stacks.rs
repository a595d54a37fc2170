//! The one summing: samples into distinct stacks, and stacks into self and total costs.

use std::borrow::Borrow;
use std::hash::Hash;
use std::ops::AddAssign;

use rustc_hash::FxHashMap;

use super::{Key, Selection, Weight};
use crate::{EventId, Interner, Jagged, Profile, Sample, Stack, SymbolizedFrame, TaskId};

/// Samples that a query cannot tell apart. The task and the stack are the first one's.
#[derive(Clone, Copy)]
pub struct StackSum<W = Weight> {
    pub task: TaskId,
    pub stack: Stack,
    pub weight: W,
}

impl<W> StackSum<W> {
    pub fn of(sample: &Sample, weight: W) -> Self {
        Self { task: sample.task, stack: sample.stack, weight }
    }
}

impl Selection<'_> {
    /// An event's wanted samples, summed by command and by the functions on the stack.
    pub fn stacks(&self, event: EventId) -> Vec<StackSum> {
        sum_stacks(self.profile, &[Key::Comm], self.samples(Some(event)), Weight::of)
    }

    /// The same, with every address and set of labels kept apart.
    pub fn stacks_by_address(&self, event: EventId) -> Vec<StackSum> {
        let key = |sample: &Sample| {
            let task = self.profile.recording.task(sample);
            (sample.stack, task.comm, task.labels)
        };
        sum_by(self.samples(Some(event)), key, Weight::of)
    }
}

/// Sums the samples of one event that `keys` and call trees cannot tell apart, such as those that
/// differ only in where they stopped inside a function.
pub fn sum_stacks<'a, S: Borrow<Sample> + 'a, W: AddAssign>(
    Profile { recording, names }: &Profile,
    keys: &[Key],
    samples: impl Iterator<Item = &'a S>,
    weigh: impl Fn(&S) -> W,
) -> Vec<StackSum<W>> {
    let by_line = keys.iter().any(Key::needs_lines);
    let shown = |frame: &SymbolizedFrame| {
        (frame.object, frame.function, frame.mode, frame.line.clone().filter(|_| by_line))
    };
    let leaves = classify(names.inline_chains.iter().map(|it| it.iter().map(shown).collect()));
    let cells = |task| keys.iter().filter_map(|key| key.of_task(task, recording)).collect();
    let tasks = classify(recording.tasks.iter().map(cells));
    let key = |&Sample { stack, task, .. }: &Sample| {
        (leaves[names.inline_chain(stack.leaf).index()], stack.callers, tasks[task.index()])
    };
    sum_by(samples, key, weigh)
}

/// A number for each list, which equal lists share.
fn classify<T: Hash + Eq>(lists: impl Iterator<Item = Vec<T>>) -> Vec<u32> {
    let mut distinct = Interner::default();
    lists.map(|list| distinct.intern(list) as u32).collect()
}

fn sum_by<'a, S: Borrow<Sample> + 'a, K: Hash + Eq, W: AddAssign>(
    samples: impl Iterator<Item = &'a S>,
    key: impl Fn(&Sample) -> K,
    weigh: impl Fn(&S) -> W,
) -> Vec<StackSum<W>> {
    let mut sums = StackSums::default();
    for sample in samples {
        sums.add(key(sample.borrow()), sample.borrow(), weigh(sample));
    }
    sums.into_vec()
}

/// A sum for each distinct key, in the order in which the keys were first seen.
pub struct StackSums<K, W = Weight> {
    sums: Vec<StackSum<W>>,
    indices: FxHashMap<K, u32>,
}

impl<K, W> Default for StackSums<K, W> {
    fn default() -> Self {
        Self { sums: Vec::new(), indices: FxHashMap::default() }
    }
}

impl<K: Hash + Eq, W: AddAssign> StackSums<K, W> {
    /// Returns the index of the sum that the sample went to.
    #[inline]
    pub fn add(&mut self, key: K, sample: &Sample, weight: W) -> u32 {
        let index = *self.indices.entry(key).or_insert(self.sums.len() as u32);
        match self.sums.get_mut(index as usize) {
            Some(sum) => sum.weight += weight,
            None => self.sums.push(StackSum::of(sample, weight)),
        }
        index
    }

    pub fn into_vec(self) -> Vec<StackSum<W>> {
        self.sums
    }
}

/// Stands for the row of a frame that the filter hides.
pub(super) const HIDDEN: u32 = u32::MAX;

/// A row's self and total weight.
#[derive(Clone, Copy, Default)]
pub struct Cost<W> {
    pub own: W,
    pub total: W,
    /// The last stack that reached the row, so that recursion counts once.
    last_stack: Option<usize>,
}

/// Counts each stack for the row of its innermost frame, and with `children` for its callers' too.
///
/// `classes` numbers each frame of each inline chain, unless it is hidden, and `row` gives the row
/// for such a number in a task. `visit` sees each stack's weight and rows, innermost first.
pub fn attribute<W: AddAssign + Copy + Default>(
    Profile { recording, names }: &Profile,
    stacks: &[StackSum<W>],
    children: bool,
    classes: &Jagged<Option<u32>>,
    mut row: impl FnMut(TaskId, u32) -> u32,
    mut visit: impl FnMut(W, &[u32]),
) -> Vec<Cost<W>> {
    let (mut costs, mut rows) = (Vec::<Cost<W>>::new(), Vec::new());
    let depth = if children { usize::MAX } else { 1 };
    for (index, &StackSum { task, stack, weight }) in stacks.iter().enumerate() {
        rows.clear();
        for chain in recording.stack(stack).take(depth).map(|frame| names.inline_chain(frame)) {
            for class in classes.get(chain.index()).iter().take(depth) {
                rows.push(class.map_or(HIDDEN, |class| row(task, class)));
            }
        }
        for (depth, &row) in rows.iter().enumerate().filter(|(_, row)| **row != HIDDEN) {
            if costs.len() <= row as usize {
                costs.resize(row as usize + 1, Cost::default());
            }
            let cost = &mut costs[row as usize];
            if depth == 0 {
                cost.own += weight;
            }
            if cost.last_stack.replace(index) != Some(index) {
                cost.total += weight;
            }
        }
        visit(weight, &rows);
    }
    costs
}
