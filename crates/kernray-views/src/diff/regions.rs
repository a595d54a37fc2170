//! Compares timed regions by their median lengths, which a few interrupts do not move.

use std::collections::BTreeMap;

use kernray_model::Region;
use kernray_model::query::{Filter, Key};

use super::statistics::{Change, Confidence};
use super::{Comparison, Measure, Row, RowKey, Sides};

/// A region and its spans' lengths, on each side that has it.
type Timings<'a> = [Option<(&'a Region, Vec<u64>)>; 2];

impl<'a> Comparison<'a> {
    pub fn of_regions(sides: Sides<'a>, filter: &Filter) -> Self {
        let mut matched = BTreeMap::<_, Timings>::new();
        for (index, side) in sides.iter().enumerate() {
            let (recording, selection) = (&side.profile.recording, filter.select(side.profile));
            for span in selection.spans() {
                let region = &recording.regions[span.region];
                // Lengths in unlike units cannot be compared, and so make two rows.
                let unit = if region.hz.is_some() { "nanoseconds" } else { region.unit };
                let found = &mut matched.entry((&region.name, unit)).or_default()[index];
                found.get_or_insert((region, Vec::new())).1.push(span.length);
            }
        }

        let confidence = Confidence::bonferroni(matched.len());
        let row = |((name, unit), sides): ((&String, _), Timings)| {
            let counts = sides.each_ref().map(|it| it.as_ref().map_or(0, |it| it.1.len() as u64));
            let tick = |region: &Region| region.nanoseconds(1.0).unwrap_or(1.0);
            // A median of no ticks at all has no percentages.
            let least = sides[0].as_ref().map_or(1.0, |(region, _)| tick(region));
            let medians = sides.map(|side| {
                let (region, mut lengths) = side?;
                lengths.sort_unstable();
                Some(confidence.median(&lengths).scaled(tick(region)))
            });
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
