//! Flame graphs. The web report and `diff` use their labels and layout too.

mod colour;
mod label;
pub(crate) mod svg;

use std::io::{self, Write};

use kernray_model::query::{CallTree, Category, Selection};
use kernray_model::words::counted;
use kernray_model::{EventId, Profile};

pub(crate) use self::colour::Colour;
pub(crate) use self::label::{LEGEND, Label};
use self::svg::{FlameGraph, Tile};

/// One event's flame graph, coloured by the kind of code.
pub fn write_svg(
    out: &mut dyn Write,
    selection: &Selection,
    event: EventId,
    title: &str,
) -> io::Result<()> {
    let profile @ Profile { recording, .. } = selection.profile;
    let mut tree = CallTree::new(recording.machines.len() > 1);
    let leaves = tree.insert(profile, selection.stacks(event), |key| key);
    let totals = tree.totals(leaves);
    let share = |node: usize| totals[node].percent_of(totals[0]);

    let rects = svg::lay_out(&tree, share, |&key| Label::of(key, profile));
    let is_drawn = |&index: &usize| rects.iter().any(|rect| rect.label.category as usize == index);
    let legend = (0..Category::Group as usize).filter(is_drawn).map(|index| LEGEND[index]);
    let tiles = rects.iter().map(|rect| Tile {
        rect,
        colour: rect.label.colour(),
        figures: format!("{}, {:.2}%", counted(totals[rect.node].samples, "sample"), rect.width),
    });
    let amount = counted(totals[0].samples, "sample");
    let name = recording.events.get(event.index()).map(|event| &event.name);
    let subtitle = name.map(|name| format!("{name}: {amount}")).unwrap_or(amount);
    FlameGraph { title, subtitle, legend: legend.collect(), tiles: tiles.collect() }.write(out)
}
