//! Stacks merged into one tree, which the flame graphs, the web report and `diff` all draw on.

mod colour;
mod entry;
pub(crate) mod svg;
mod tree;

use std::io::{self, Write};

use kernray_model::query::{Filter, Key, Weight, merged};
use kernray_model::words::counted;
use kernray_model::{EventId, Profile};

pub(crate) use self::colour::Colour;
pub(crate) use self::entry::{Entry, Kind, Label};
use self::svg::{Picture, Tile};
pub(crate) use self::tree::Tree;

/// One event's flame graph, coloured by the kind of code.
pub fn write_svg(
    out: &mut dyn Write,
    profile: &Profile,
    filter: &Filter,
    event: EventId,
    title: &str,
) -> io::Result<()> {
    let recording = &profile.recording;
    let samples = merged(profile, &[Key::Comm], filter.select(profile).samples(Some(event)));
    let mut tree = Tree::new(recording.machines.len() > 1);
    let leaves = tree.plant(profile, samples.iter(), |entry| entry);
    let totals = tree.totals(tree.own(leaves.into_iter().zip(samples.iter().map(Weight::of))));
    let share = |node: usize| totals[node].percent_of(totals[0]);

    let placed = svg::lay_out(&tree, share, |entry| entry.label(profile));
    let is_drawn = |kind: &&Kind| placed.iter().any(|place| place.label.kind == **kind);
    let legend = Kind::CODE.iter().filter(is_drawn).map(|kind| (kind.title(), kind.colour()));
    let tiles = placed.iter().map(|place| Tile {
        place,
        colour: place.label.colour(),
        figures: format!("{}, {:.2}%", counted(totals[place.node].samples, "sample"), place.width),
    });
    let amount = counted(totals[0].samples, "sample");
    let name = recording.events.get(event.index()).map(|event| &event.name);
    let subtitle = name.map(|name| format!("{name}: {amount}")).unwrap_or(amount);
    Picture { title, subtitle, legend: legend.collect(), tiles: tiles.collect() }.write(out)
}
