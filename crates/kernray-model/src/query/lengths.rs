//! How long an event's intervals are, for each value of some labels, and which functions had them.

use std::cmp::Reverse;
use std::io;

use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::timings::rank;
use super::{Cell, Filter, Key, Selection, Weight};
use crate::{EventId, FrameId, Interner, Profile, Region, Sample, Span, TimedSample};

pub struct Lengths {
    /// One for each key.
    pub cells: Vec<Cell>,
    pub weight: Weight,
    pub min: u64,
    pub median: u64,
    pub p99: u64,
    pub max: u64,
    /// Each a [`Cell::Sym`], the most time first.
    pub functions: Vec<(Cell, Weight)>,
}

impl Lengths {
    /// Rows in the order of their cells. The recording must have a timeline, and `keys` must
    /// describe whole samples.
    pub fn all(selection: &Selection, event: EventId, keys: &[Key]) -> io::Result<Vec<Self>> {
        let profile @ Profile { recording, .. } = selection.profile;
        let mut rows = Interner::<Vec<Cell>>::default();
        let cells = |task| keys.iter().filter_map(|key| key.of_task(task, recording)).collect();
        let row_of_task: Vec<_> = recording.tasks.iter().map(|it| rows.intern(cells(it))).collect();
        let mut groups = vec![(Vec::new(), FxHashMap::<_, Weight>::default()); rows.len()];
        selection.read_timeline(Some(event), |TimedSample { sample, .. }| {
            groups[row_of_task[sample.task.index()]].0.push(sample.period);
            Ok(())
        })?;
        for sum in selection.samples(Some(event)) {
            let (_, frames) = &mut groups[row_of_task[sum.task.index()]];
            *frames.entry(sum.stack.leaf).or_default() += Weight::of(sum);
        }
        let groups = rows.into_values().into_par_iter().zip(groups);
        let row = |(cells, (lengths, frames))| Self::of(profile, cells, lengths, frames);
        let mut rows: Vec<_> = groups.filter_map(row).collect();
        rows.sort_by(|a, b| {
            let orders = a.cells.iter().zip(&b.cells).map(|(a, b)| a.order(b, profile));
            orders.fold(std::cmp::Ordering::Equal, std::cmp::Ordering::then)
        });
        Ok(rows)
    }

    fn of(
        profile: &Profile,
        cells: Vec<Cell>,
        mut lengths: Vec<u64>,
        frames: FxHashMap<FrameId, Weight>,
    ) -> Option<Self> {
        let (&min, &max) = (lengths.iter().min()?, lengths.iter().max()?);
        let ranks = [50, 99].map(|percent| rank(lengths.len() as u64, percent) as usize);
        let [median, p99] = ranks.map(|rank| *lengths.select_nth_unstable(rank).1);
        let mut functions = FxHashMap::<_, Weight>::default();
        for (frame, weight) in frames {
            let leaf = profile.names.leaf(frame);
            *functions.entry(Cell::Sym(leaf.object, leaf.function)).or_default() += weight;
        }
        let mut functions = Vec::from_iter(functions);
        functions.sort_by(|a, b| Reverse(a.1).cmp(&Reverse(b.1)).then(a.0.order(&b.0, profile)));
        let weight = functions.iter().map(|&(_, weight)| weight).sum();
        Some(Self { cells, weight, min, median, p99, max, functions })
    }
}

impl Profile {
    /// Makes each wanted interval of a timeline a span, in a region for each value of the keys.
    pub fn time_intervals(
        &mut self,
        filter: &Filter,
        keys: &[Key],
        spell: fn(&Self, &Cell) -> Option<String>,
    ) -> io::Result<()> {
        let recording = &self.recording;
        let (mut names, mut regions) = (Interner::default(), FxHashMap::default());
        let mut span = |sample: &Sample| {
            let (task, leaf) = (*recording.task(sample), sample.stack.leaf);
            let region = *regions.entry((sample.task, leaf)).or_insert_with(|| {
                let of_frame = |key: &Key| key.of_frame(self.names.leaf(leaf), self);
                let cell = |key: &Key| key.of_task(&task, recording).or_else(|| of_frame(key));
                names
                    .intern(keys.iter().filter_map(|key| spell(self, &cell(key)?)).join(" "))
                    .into()
            });
            Span { region, time: sample.time, length: sample.period, task, ..Span::default() }
        };
        let mut spans = Vec::new();
        filter.select(self).read_timeline(None, |it| {
            spans.push(span(&it.sample));
            Ok(())
        })?;
        let region = |name| Region {
            name,
            unit: "nanoseconds",
            hz: Some(1_000_000_000),
            ..Region::default()
        };
        self.recording.regions = names.into_values().into_iter().map(region).collect();
        self.recording.spans = spans;
        Ok(())
    }
}
