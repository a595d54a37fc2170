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
            contexts.intern(query.keys.iter().filter_map(|key| key.of_task(task)).collect()) as u32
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

    /// For each wanted row, where it stands in the stacks.
    fn occurrences(&self, wanted: &[bool]) -> Vec<Vec<Occurrence>> {
        let mut found: Vec<Vec<Occurrence>> = vec![Vec::new(); self.keys.len()];
        for (stack, rows) in (0..).zip(self.reached.iter()) {
            for (depth, &row) in (0..).zip(rows) {
                if wanted.get(row as usize) != Some(&true) {
                    continue;
                }
                let found = &mut found[row as usize];
                match found.last_mut() {
                    Some(last) if last.stack == stack => last.outermost = depth,
                    _ => found.push(Occurrence { stack, innermost: depth, outermost: depth }),
                }
            }
        }
        found
    }

    /// The same for rows of an earlier table.
    pub fn occurrences_of(&self, rows: &[&Row]) -> Vec<Vec<Occurrence>> {
        let asked: FxHashMap<&[Cell], usize> =
            rows.iter().map(|row| &row.cells[..]).zip(0..).collect();
        let indices: Vec<_> =
            self.keys.iter().map(|key| asked.get(&self.cells(key)[..]).copied()).collect();
        let wanted: Vec<_> = indices.iter().map(Option::is_some).collect();
        let mut occurrences = vec![Vec::new(); rows.len()];
        for (index, found) in indices.into_iter().zip(self.occurrences(&wanted)) {
            if let Some(index) = index {
                occurrences[index] = found;
            }
        }
        occurrences
    }

    fn cells(&self, &(context, class): &(u32, u32)) -> Vec<Cell> {
        let mut of_sample = self.contexts[context as usize].iter();
        let mut of_frame = self.classes.cells[class as usize].iter();
        let describes_samples = |key: &Key| key.of_task(&Task::default()).is_some();
        let next = |key| if describes_samples(key) { of_sample.next() } else { of_frame.next() };
        self.query.keys.iter().filter_map(next).cloned().collect()
    }

    pub fn sorted(self, whole: Weight, graphs: Option<GraphBuilder>) -> Vec<Row> {
        let Self { query, profile, .. } = self;
        let names_functions = query.keys.contains(&Key::Sym);
        let mut trees = graphs.map_or_else(Vec::new, |graphs| {
            let least = graphs.graph.least_percent.max(query.percent_limit);
            let wanted: Vec<_> =
                self.costs.iter().map(|cost| cost.total.percent_of(whole) >= least).collect();
            graphs.build_all(&self.occurrences(&wanted), whole, names_functions)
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
            // Among equal totals the caller, which has less of its own, comes first.
            b.total.cmp(&a.total).then(a.own.cmp(&b.own)).then_with(by_name)
        });
        rows
    }
}
