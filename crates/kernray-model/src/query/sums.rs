//! Adds samples up into rows.

use std::cmp::Ordering;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::classes::Classes;
use super::tree::{Grower, Occurrence};
use super::{Branch, Cell, Key, Query, Row, Weight};
use crate::{Interner, Jagged, Profile, Sample, Task};

/// Stands for the row of a site that the filter hides.
const HIDDEN: u32 = u32::MAX;

/// A row while it is being summed.
#[derive(Default)]
struct Sum {
    context: u32,
    class: u32,
    own: Weight,
    total: Weight,
    /// The last sample that reached this row, so that recursion does not count again.
    last_sample: Option<usize>,
}

pub struct Sums<'a> {
    query: &'a Query,
    profile: &'a Profile,
    classes: &'a Classes,
    /// The cells of the keys that describe whole samples.
    contexts: Interner<Vec<Cell>>,
    context_of_task: Vec<u32>,
    row_of: FxHashMap<(u32, u32), u32>,
    /// A context and its row, which spare most lookups.
    latest_of_class: Vec<(u32, u32)>,
    rows: Vec<Sum>,
    /// For each sample, the row at each depth of its stack, if trees are to be grown.
    reached: Option<Jagged<u32>>,
}

impl<'a> Sums<'a> {
    pub fn new(
        query: &'a Query,
        profile: &'a Profile,
        classes: &'a Classes,
        for_trees: bool,
    ) -> Self {
        let mut contexts = Interner::default();
        let context = |task| {
            contexts.intern(query.keys.iter().filter_map(|key| key.of_task(task)).collect()) as u32
        };
        let context_of_task = profile.recording.tasks.iter().map(context).collect();
        let (row_of, rows) = Default::default();
        let reached = for_trees.then(Jagged::default);
        let latest_of_class = vec![(u32::MAX, 0); classes.cells.len()];
        Self {
            query,
            profile,
            classes,
            contexts,
            context_of_task,
            row_of,
            latest_of_class,
            rows,
            reached,
        }
    }

    #[inline]
    fn row(&mut self, context: u32, class: u32) -> u32 {
        let latest = &mut self.latest_of_class[class as usize];
        if latest.0 != context {
            let row = self.row_of.entry((context, class)).or_insert_with(|| {
                self.rows.push(Sum { context, class, ..Sum::default() });
                self.rows.len() as u32 - 1
            });
            *latest = (context, *row);
        }
        latest.1
    }

    /// Returns the weight of the samples that reached a row.
    pub fn add(&mut self, samples: &[Sample]) -> Weight {
        let Self { query, profile, classes, .. } = *self;
        let (mut selected, mut rows) = (Weight::default(), Vec::new());
        for (index, sample) in samples.iter().enumerate() {
            let (context, weight) = (self.context_of_task[sample.task.index()], Weight::of(sample));
            let frames = profile.recording.stack(sample.stack);
            let depth = if query.children { usize::MAX } else { 1 };
            for spot in frames.take(depth).map(|frame| profile.names.inline_chain(frame)) {
                for class in classes.by_spot.get(spot.index()).iter().take(depth) {
                    rows.push(class.map_or(HIDDEN, |class| self.row(context, class)));
                }
            }
            for (depth, &row) in rows.iter().enumerate().filter(|(_, row)| **row != HIDDEN) {
                let sum = &mut self.rows[row as usize];
                if depth == 0 {
                    sum.own += weight;
                }
                if sum.last_sample.replace(index) != Some(index) {
                    sum.total += weight;
                }
            }
            if rows.iter().any(|&row| row != HIDDEN) {
                selected += weight;
            }
            if let Some(reached) = &mut self.reached {
                reached.push(rows.iter().copied());
            }
            rows.clear();
        }
        selected
    }

    /// For each wanted row, where it stands in the samples' stacks.
    fn occurrences(&self, wanted: &[bool]) -> Vec<Vec<Occurrence>> {
        let mut found: Vec<Vec<Occurrence>> = vec![Vec::new(); self.rows.len()];
        for (sample, rows) in (0..).zip(self.reached.iter().flat_map(Jagged::iter)) {
            for (depth, &row) in (0..).zip(rows) {
                if wanted.get(row as usize) != Some(&true) {
                    continue;
                }
                let found = &mut found[row as usize];
                match found.last_mut() {
                    Some(last) if last.sample == sample => last.outermost = depth,
                    _ => found.push(Occurrence { sample, innermost: depth, outermost: depth }),
                }
            }
        }
        found
    }

    /// The same for rows of an earlier table.
    pub fn occurrences_of(&self, rows: &[&Row]) -> Vec<Vec<Occurrence>> {
        let asked: FxHashMap<&[Cell], usize> =
            rows.iter().map(|row| &row.cells[..]).zip(0..).collect();
        let places: Vec<_> =
            self.rows.iter().map(|sum| asked.get(&self.cells(sum)[..]).copied()).collect();
        let wanted: Vec<_> = places.iter().map(Option::is_some).collect();
        let mut occurrences = vec![Vec::new(); rows.len()];
        for (place, found) in places.into_iter().zip(self.occurrences(&wanted)) {
            if let Some(place) = place {
                occurrences[place] = found;
            }
        }
        occurrences
    }

    fn cells(&self, sum: &Sum) -> Vec<Cell> {
        let mut of_sample = self.contexts[sum.context as usize].iter();
        let mut of_site = self.classes.cells[sum.class as usize].iter();
        let describes_samples = |key: &Key| key.of_task(&Task::default()).is_some();
        let next = |key| if describes_samples(key) { of_sample.next() } else { of_site.next() };
        self.query.keys.iter().filter_map(next).cloned().collect()
    }

    pub fn into_rows(self, whole: Weight, grower: Option<Grower>) -> Vec<Row> {
        let Self { query, profile, .. } = self;
        let names_functions = query.keys.contains(&Key::Sym);
        let mut trees = grower.map_or_else(Vec::new, |grower| {
            let least = grower.graph.least_percent.max(query.percent_limit);
            let wanted: Vec<_> =
                self.rows.iter().map(|sum| sum.total.percent_of(whole) >= least).collect();
            grower.grow_all(&self.occurrences(&wanted), whole, names_functions)
        });
        trees.resize_with(self.rows.len(), Vec::new);
        let row = |(sum, branches): (&Sum, Vec<Branch>)| Row {
            cells: self.cells(sum),
            own: sum.own,
            total: sum.total,
            branches,
        };
        let shown = |(sum, _): &(&Sum, _)| sum.total.percent_of(whole) >= query.percent_limit;
        let mut rows: Vec<Row> = self.rows.iter().zip(trees).filter(shown).map(row).collect();
        rows.par_sort_unstable_by(|a, b| {
            let mut orders = a.cells.iter().zip(&b.cells).map(|(a, b)| a.order(b, profile));
            let by_name = || orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal);
            // Among equal totals the caller, which has less of its own, comes first.
            b.total.cmp(&a.total).then(a.own.cmp(&b.own)).then_with(by_name)
        });
        rows
    }
}
