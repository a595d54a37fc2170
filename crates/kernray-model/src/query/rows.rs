//! A table's rows: a row for each pair of a task's cells and a frame's.

use std::cmp::Ordering::Equal;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::classes::Classes;
use super::graph::{GraphBuilder, Occurrence};
use super::stacks::{Cost, HIDDEN, StackSum, attribute};
use super::{Cell, Key, Query, Row, Weight};
use crate::{Interner, Jagged, Profile, Task, TaskId};

pub struct Rows<'a> {
    query: &'a Query,
    profile: &'a Profile,
    classes: &'a Classes,
    /// For each key, whether it describes whole samples, and not frames.
    are_of_samples: Vec<bool>,
    /// The cells of those that do.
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
        let is_of_samples = |key: &Key| key.of_task(&Task::default(), &profile.recording).is_some();
        let are_of_samples = query.keys.iter().map(is_of_samples).collect();
        Self { query, profile, classes, are_of_samples, contexts, keys, costs, reached, selected }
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
        let index = |row| asked.get(&Vec::from_iter(self.cells(row).cloned())[..]).copied();
        self.occurrences(&Vec::from_iter((0..self.keys.len()).map(index)), rows.len())
    }

    fn cells(&self, row: usize) -> impl Iterator<Item = &Cell> {
        let (context, class) = self.keys[row];
        let mut of_sample = self.contexts[context as usize].iter();
        let mut of_frame = self.classes.cells[class as usize].iter();
        let next = move |&is_it: &bool| if is_it { of_sample.next() } else { of_frame.next() };
        self.are_of_samples.iter().filter_map(next)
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
        let row =
            |(&Cost { own, total, .. }, branches)| Row { cells: vec![], own, total, branches };
        let rows = self.costs.iter().zip(trees).map(row).enumerate();
        let is_shown = |(_, row): &(_, Row)| row.total.percent_of(whole) >= query.percent_limit;
        let mut rows: Vec<_> = rows.filter(is_shown).collect();
        rows.par_sort_unstable_by(|(first, a), (second, b)| {
            let by_name = || {
                let cells = self.cells(*first).zip(self.cells(*second));
                cells.map(|(a, b)| a.order(b, profile)).find(|it| it.is_ne()).unwrap_or(Equal)
            };
            let heavier = query.order.of(b).cmp(&query.order.of(a));
            // Among equal totals the caller, which has less of its own, comes first.
            heavier.then(b.total.cmp(&a.total)).then(a.own.cmp(&b.own)).then_with(by_name)
        });
        // The cells come last, so that they lie in memory in the order in which views read them.
        let with_cells = |(index, row)| Row { cells: self.cells(index).cloned().collect(), ..row };
        rows.into_par_iter().map(with_cells).collect()
    }
}
