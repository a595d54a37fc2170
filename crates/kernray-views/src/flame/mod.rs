//! Flame graphs. The web report and `diff` use their labels and layout too.

mod colour;
mod label;
pub(crate) mod svg;

use std::io::{self, Write};

use kernray_model::query::{CallTree, Category, NodeKey, Selection, Weight};
use kernray_model::words::{counted, duration};
use kernray_model::{EventId, IntervalKind, Profile};

pub use self::colour::Colour;
pub(crate) use self::label::LEGEND;
pub use self::label::Label;
use self::svg::{FlameGraph, Tile};

/// What an export says of itself.
#[derive(Clone, Copy, Default)]
pub struct Heading<'a> {
    pub title: &'a str,
    /// The options that chose its samples, each with its value.
    pub filters: &'a [String],
}

/// One event's flame graph, coloured by the kind of code.
pub fn write_svg(
    out: &mut dyn Write,
    selection: &Selection,
    event: EventId,
    heading: Heading,
) -> io::Result<()> {
    let profile @ Profile { recording, .. } = selection.profile;
    let mut tree = CallTree::new(recording.has_several_owners());
    let leaves = tree.insert(profile, selection.stacks(event), |key| key);
    let totals = tree.totals(leaves);
    let share = |node: usize| totals[node].percent_of(totals[0]);

    let label = |&key: &NodeKey| Label::of(key, profile);
    let (rects, index) = (svg::lay_out(&tree, share, label), svg::index(&tree, share, label)?);
    let is_drawn = |&index: &usize| rects.iter().any(|rect| rect.label.category as usize == index);
    let legend = (0..Category::Group as usize).filter(is_drawn).map(|index| LEGEND[index]);
    let event = recording.events.get(event.index());
    let extent = |Weight { samples, period }| match event.and_then(|event| event.interval) {
        None | Some(IntervalKind::VmExitHost) => counted(samples, "sample"),
        Some(_) => format!("{} in {}", duration(period as f64), counted(samples, "interval")),
    };
    let tiles = rects.iter().map(|rect| Tile {
        rect,
        colour: rect.label.colour(),
        figures: format!("{}, {:.2}%", extent(totals[rect.node]), rect.width),
    });
    let amount = extent(totals[0]);
    let subtitle = event.map(|event| format!("{}: {amount}", event.name)).unwrap_or(amount);
    FlameGraph { heading, subtitle, legend: legend.collect(), tiles: tiles.collect(), index }
        .write(out)
}
