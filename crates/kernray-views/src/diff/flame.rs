//! The differential flame graph.

use std::io::{self, Write};

use kernray_model::query::{CallTree, Key};

use super::statistics::{Change, Confidence, Moments, Verdict};
use super::subject::Labeller;
use super::{Functions, Side, text};
use crate::flame::svg::{self, FlameGraph, Tile};
use crate::flame::{Colour, Heading, Label};

const GREW: Colour = Colour(0xf4796b);
const SHRANK: Colour = Colour(0x6aa9f0);
const NOISE: Colour = Colour(0xdcdfe5);
const LEGEND: [(&str, Colour); 3] =
    [("Grew", GREW), ("Shrank", SHRANK), ("Within sampling error", NOISE)];

impl Functions<'_> {
    /// A box is as wide as its mean share of the two, so that what has gone is seen too.
    pub fn write_svg(&self, out: &mut dyn Write, filters: &[String]) -> io::Result<()> {
        let shows_machines = self.sides.iter().any(|it| it.profile.recording.has_several_owners());
        let mut tree = CallTree::new(shows_machines);
        let leaves = self.sides.map(|side| {
            let selection = self.filter.select(side.profile);
            let labeller = Labeller::new(&self.sides, side.profile);
            let stacks = side.stacks(&[Key::Comm], |sum| selection.has(sum));
            tree.insert(side.profile, stacks, |key| labeller.label(key))
        });
        let totals = leaves.map(|leaves| tree.totals(leaves));
        let wholes = self.sides.map(Side::whole);
        let parts = |node: usize| -> [Moments; 2] { [totals[0][node], totals[1][node]] };
        let breadth =
            |node| parts(node).iter().zip(wholes).map(|(a, b)| a.share_of(b)).sum::<f64>();
        let width = |node| 100.0 * breadth(node) / breadth(0);
        let rects = svg::lay_out(&tree, width, Label::clone);

        let confidence = Confidence::bonferroni(rects.len());
        let weighed =
            rects.iter().map(|rect| self.estimate_change(confidence, parts(rect.node), wholes));
        let weighed: Vec<_> = weighed.collect();
        let largest = weighed.iter().map(|(_, change)| change.size.abs()).fold(0.0, f64::max);
        let tiles = rects.iter().zip(weighed).map(|(rect, (values, change))| {
            let [before, after] = values.map(|value| text::value(value, self.unit()));
            let (Change { size, error }, verdict) = (change, change.verdict());
            let figures = format!("{before} to {after}: {size:+.2}% ±{error:.2}, {verdict}");
            Tile { rect, colour: colour(change, largest), figures }
        });
        let [before, after] = self.sides;
        let title = format!("{} → {}", before.name, after.name);
        let subtitle = after.profile.recording.events[after.event].name.clone();
        let (legend, index) = (LEGEND.into(), svg::index(&tree, width, Label::clone)?);
        let heading = Heading { title: &title, filters };
        FlameGraph { heading, subtitle, legend, tiles: tiles.collect(), index }.write(out)
    }
}

/// The larger a change, the deeper its colour.
fn colour(change: Change, largest: f64) -> Colour {
    let paleness = 0.65 * (1.0 - (change.size.abs() / largest).sqrt());
    match change.verdict() {
        Verdict::Grew => GREW.paled(paleness),
        Verdict::Shrank => SHRANK.paled(paleness),
        _ => NOISE,
    }
}
