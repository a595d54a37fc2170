//! Compares timed regions by their median lengths, which a few interrupts do not move.

use std::collections::BTreeMap;

use kernray_model::Region;
use kernray_model::query::{Filter, Key, Timing};

use super::statistics::{Change, Confidence, Estimate};
use super::{Comparison, Measure, Row, RowKey, Sides};

/// A region's spans on one side.
struct Lengths<'a> {
    region: &'a Region,
    /// Sorted.
    single: Vec<u64>,
    /// Of all its calls, if each was measured.
    exact: Option<Timing>,
}

type Timings<'a> = [Option<Lengths<'a>>; 2];

impl<'a> Comparison<'a> {
    /// `is_cut`: the sides have only some of their time, and so a sample of any measured calls.
    pub fn of_regions(sides: Sides<'a>, filter: &Filter, is_cut: bool) -> Self {
        let mut matched = BTreeMap::<_, Timings>::new();
        for (index, side) in sides.iter().enumerate() {
            for (timing, single) in Timing::with_lengths(side.profile, filter) {
                let region = &side.profile.recording.regions[timing.region];
                // Lengths in unlike units cannot be compared, and so make two rows.
                let unit = if region.hz.is_some() { "nanoseconds" } else { region.unit };
                let exact = (region.exact.is_some() && !is_cut).then_some(timing);
                matched.entry((&region.name, unit)).or_default()[index] =
                    Some(Lengths { region, single, exact });
            }
        }

        let confidence = Confidence::bonferroni(matched.len());
        let row = |((name, unit), sides): ((&String, _), Timings)| {
            let counts = sides.each_ref().map(|it| it.as_ref().map_or(0, Lengths::count));
            let tick = |region: &Region| region.nanoseconds(1.0).unwrap_or(1.0);
            // A median of no ticks at all has no percentages.
            let least = sides[0].as_ref().map_or(1.0, |it| tick(it.region));
            let medians = sides.map(|side| side.map(|it| (tick(it.region), it.median(confidence))));
            let medians = medians.map(|it| it.map(|(tick, median)| median.scaled(tick)));
            Row {
                subject: RowKey { name: Some(Ok(name.clone())), ..RowKey::default() },
                counts,
                values: medians.map(|median| Some(median?.value)),
                unit,
                change: medians[0].zip(medians[1]).map(|(before, after)| {
                    Change::between([before, after]).in_percent_of(before.value.max(least))
                }),
            }
        };
        Self::new(sides, Measure::Median, &[Key::Sym], matched.into_iter().map(row).collect())
    }
}

impl Lengths<'_> {
    fn count(&self) -> u64 {
        self.exact.as_ref().map_or(self.single.len() as u64, |timing| timing.count)
    }

    fn median(self, confidence: Confidence) -> Estimate {
        match self.exact {
            Some(timing) => Estimate::exact(timing.median as f64),
            None => confidence.median(&self.single),
        }
    }
}
