//! A table's rows: a row for each pair of a task's cells and a frame's.

use std::cmp::Ordering;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::classes::Classes;
use super::graph::{GraphBuilder, Occurrence};
use super::stacks::{Cost, HIDDEN, StackSum, attribute};
use super::{Branch, Cell, Key, Query, Row, Weight};
use crate::{Interner, Jagged, Profile, Task, TaskId};

pub struct Rows<'a> {
    query: &'a Query,
    profile: &'a Profile,
    classes: &'a Classes,
    /// The cells of the keys that describe whole samples.
    contexts: Interner<Vec<Cell>>,
    /// Each row's context and class.
    keys: Interner<(u32, u32)>,
    costs: Vec<Cost<Weight>>,
    /// For each stack, the row at each depth. Empty unless call graphs were asked for.
    reached: Jagged<u32>,
    /// The weight of the stacks that reached a row.
    pub selected: Weight,
}

impl<'a> Rows<'a> {
    pub fn sum(
        query: &'a Query,
        profile: &'a Profile,
        classes: &'a Classes,
        stacks: &[StackSum],
        for_graphs: bool,
    ) -> Self {
        let (mut contexts, mut keys) = (Interner::default(), Interner::default());
        let context = |task| {
            let cells = query.keys.iter().filter_map(|key| key.of_task(task, &profile.recording));
            contexts.intern(cells.collect()) as u32
        };
        let context_of_task: Vec<_> = profile.recording.tasks.iter().map(context).collect();
        // Caches each class's latest context and row, which spares most lookups.
        let mut latest = vec![(u32::MAX, 0); classes.cells.len()];
        let row = |task: TaskId, class: u32| {
            let (context, latest) = (context_of_task[task.index()], &mut latest[class as usize]);
            if latest.0 != context {
                *latest = (context, keys.intern((context, class)) as u32);
            }
            latest.1
        };
        let (mut selected, mut reached) = (Weight::default(), Jagged::default());
        let visit = |weight, rows: &[u32]| {
            if rows.iter().any(|&row| row != HIDDEN) {
                selected += weight;
            }
            if for_graphs {
                reached.push(rows.iter().copied());
            }
        };
        let costs = attribute(profile, stacks, query.children, &classes.by_chain, row, visit);
        Self { query, profile, classes, contexts, keys, costs, reached, selected }
    }

    /// Where rows stand in the stacks. `indices` gives each wanted row's list, of `len` in all.
    fn occurrences(&self, indices: &[Option<usize>], len: usize) -> Vec<Vec<Occurrence>> {
        let mut lists: Vec<Vec<Occurrence>> = vec![Vec::new(); len];
        for (stack, rows) in (0..).zip(self.reached.iter()) {
            for (depth, &row) in (0..).zip(rows) {
                let Some(&Some(index)) = indices.get(row as usize) else { continue };
                let list = &mut lists[index];
                match list.last_mut() {
                    Some(last) if last.stack == stack => last.outermost = depth,
                    _ => list.push(Occurrence { stack, innermost: depth, outermost: depth }),
                }
            }
        }
        lists
    }

    /// The same for rows of an earlier table.
    pub fn occurrences_of(&self, rows: &[&Row]) -> Vec<Vec<Occurrence>> {
        let asked: FxHashMap<&[Cell], usize> =
            rows.iter().map(|row| &row.cells[..]).zip(0..).collect();
        let index = |key| asked.get(&self.cells(key)[..]).copied();
        self.occurrences(&Vec::from_iter(self.keys.iter().map(index)), rows.len())
    }

    fn cells(&self, &(context, class): &(u32, u32)) -> Vec<Cell> {
        let mut of_sample = self.contexts[context as usize].iter();
        let mut of_frame = self.classes.cells[class as usize].iter();
        let describes_samples =
            |key: &Key| key.of_task(&Task::default(), &self.profile.recording).is_some();
        let next = |key| if describes_samples(key) { of_sample.next() } else { of_frame.next() };
        self.query.keys.iter().filter_map(next).cloned().collect()
    }

    pub fn sorted(self, whole: Weight, graphs: Option<GraphBuilder>) -> Vec<Row> {
        let Self { query, profile, .. } = self;
        let names_functions = query.keys.contains(&Key::Sym);
        let mut trees = graphs.map_or_else(Vec::new, |graphs| {
            let least = graphs.graph.least_row().max(query.percent_limit);
            let is_wanted = self.costs.iter().map(|cost| cost.total.percent_of(whole) >= least);
            let indices: Vec<_> = is_wanted.zip(0..).map(|(yes, row)| yes.then_some(row)).collect();
            graphs.build_all(&self.occurrences(&indices, indices.len()), whole, names_functions)
        });
        trees.resize_with(self.keys.len(), Vec::new);
        let row = |((key, &Cost { own, total, .. }), branches): (_, Vec<Branch>)| {
            let is_shown = Weight::percent_of(total, whole) >= query.percent_limit;
            is_shown.then(|| Row { cells: self.cells(key), own, total, branches })
        };
        let mut rows: Vec<_> =
            self.keys.iter().zip(&self.costs).zip(trees).filter_map(row).collect();
        rows.par_sort_unstable_by(|a, b| {
            let mut orders = a.cells.iter().zip(&b.cells).map(|(a, b)| a.order(b, profile));
            let by_name = || orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal);
            let heavier = query.order.of(b).cmp(&query.order.of(a));
            // Among equal totals the caller, which has less of its own, comes first.
            heavier.then(b.total.cmp(&a.total)).then(a.own.cmp(&b.own)).then_with(by_name)
        });
        rows
    }
}
