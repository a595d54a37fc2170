//! Draws a flame graph. It is whole without its script, which adds zoom and search.
//!
//! The root is at the top, so that one deep stack cannot push all else off the first screen.

use std::hash::Hash;
use std::io::{self, Write};

use kernray_model::Interner;
use kernray_model::query::CallTree;
use rustc_hash::FxHashMap;

use super::{Colour, Heading, Label};
use crate::embed::{markup, packed};
use crate::text::escaped;

const STYLE: &str = include_str!("../../web/svg/flame.css");
const SCRIPT: &str = include_str!("../../web/svg/flame.js");

/// In percent of the width: a narrower box is left out, and a narrower name.
const NARROWEST: f64 = 0.02;
const NARROWEST_NAMED: f64 = 1.5;

/// In pixels.
const WIDTH: usize = 1200;
const HEAD: usize = 82;
const FOOT: usize = 12;
const ROW: usize = 18;

/// Where a node is drawn. Distances across are percentages.
pub struct Rect {
    pub node: usize,
    pub label: Label,
    pub width: f64,
    left: f64,
    depth: usize,
}

pub struct Tile<'a> {
    pub rect: &'a Rect,
    pub colour: Colour,
    /// The last line of its tooltip.
    pub figures: String,
}

pub struct FlameGraph<'a> {
    pub heading: Heading<'a>,
    pub subtitle: String,
    /// Titles with their colours.
    pub legend: Vec<(&'static str, Colour)>,
    pub tiles: Vec<Tile<'a>>,
    /// What [`index`] returned.
    pub index: String,
}

/// Siblings stand in the order of their names, so that two graphs can be compared by eye.
pub fn lay_out<L: Hash + Eq>(
    tree: &CallTree<L>,
    width: impl Fn(usize) -> f64,
    label: impl Fn(&L) -> Label,
) -> Vec<Rect> {
    let mut children = FxHashMap::<Option<usize>, Vec<Rect>>::default();
    for node in tree.nodes().filter(|&node| width(node) >= NARROWEST) {
        let label = label(tree.label(node));
        let rect = Rect { node, label, width: width(node), left: 0.0, depth: 0 };
        children.entry(tree.parent(node)).or_default().push(rect);
    }
    let mut rects = children.remove(&None).unwrap_or_default();
    let mut next = 0;
    while let Some(&Rect { node, mut left, depth, .. }) = rects.get(next) {
        let mut siblings = children.remove(&Some(node)).unwrap_or_default();
        siblings.sort_by(|a, b| a.label.cmp(&b.label).then(a.width.total_cmp(&b.width)));
        for sibling in siblings {
            let right = left + sibling.width;
            rects.push(Rect { left, depth: depth + 1, ..sibling });
            left = right;
        }
        next += 1;
    }
    rects
}

/// The whole tree for the script to search, so that boxes too narrow to draw count too.
///
/// It is each label's name and object; and for each node the distance to its parent, its label,
/// and its width in billionths.
pub fn index<L: Hash + Eq>(
    tree: &CallTree<L>,
    width: impl Fn(usize) -> f64,
    label: impl Fn(&L) -> Label,
) -> io::Result<String> {
    let mut labels = Interner::default();
    let numbers: Vec<_> = tree.nodes().map(|node| labels.intern(tree.label(node))).collect();
    let words = |Label { name, object, .. }| [name, object].map(|it| escaped(&it).into_owned());
    let words: Vec<_> = labels.iter().map(|it| words(label(it))).collect();
    let parents: Vec<_> = tree.nodes().map(|it| it - tree.parent(it).unwrap_or(0)).collect();
    let widths: Vec<_> = tree.nodes().map(|it| (width(it) * 1e7).round() as u32).collect();
    packed(|out| Ok(serde_json::to_writer(out, &(words, parents, numbers, widths))?))
}

impl FlameGraph<'_> {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let rows = self.tiles.iter().map(|tile| tile.rect.depth + 1).max().unwrap_or(0);
        let height = HEAD + rows * ROW + FOOT;
        let (title, mut subtitle) = (markup(self.heading.title), markup(&self.subtitle));
        if !self.heading.filters.is_empty() {
            subtitle += &markup(&format!(", with {}", self.heading.filters.join(" ")));
        }
        writeln!(
            out,
            r#"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}">
<title>{title}</title>
<style>{STYLE}</style>
<rect id="page" width="100%" height="100%"/>
<text x="1%" y="26"><tspan id="title">{title}</tspan><tspan dx="12">{subtitle}</tspan></text>
<text id="search" x="99%" y="26"/>
<text x="1%" y="72"><tspan id="zoom"/><tspan id="matches"/></text>
<text x="1%" y="50">"#
        )?;
        for (title, colour) in &self.legend {
            write!(out, r#"<tspan style="fill:{colour}">■</tspan> {title}&#x2003;"#)?;
        }
        writeln!(out, "</text>\n<svg id=\"tiles\" x=\"1%\" y=\"{HEAD}\" width=\"98%\">")?;
        self.tiles.iter().try_for_each(|tile| tile.write(out))?;
        writeln!(out, "</svg>\n<metadata id=\"index\">{}</metadata>", self.index)?;
        writeln!(out, "<script><![CDATA[\n{SCRIPT}]]></script>\n</svg>")
    }
}

impl Tile<'_> {
    /// An `svg` element clips its name, however wide the picture is shown.
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { rect: Rect { label, width, left, depth, .. }, colour, figures } = self;
        let (top, name) = (depth * ROW, markup(&label.name));
        write!(out, r#"<svg x="{left:.4}%" y="{top}" width="{width:.4}%" height="{ROW}">"#)?;
        writeln!(out, "<title>{name}")?;
        if !label.object.is_empty() {
            writeln!(out, "{} {}", markup(&label.machine), markup(&label.object))?;
        }
        write!(out, r#"{figures}</title><rect width="100%" height="95%" fill="{colour}"/>"#)?;
        let shown = if *width >= NARROWEST_NAMED { &name } else { "" };
        writeln!(out, r#"<text x="4" y="13">{shown}</text></svg>"#)
    }
}

#[cfg(test)]
mod tests {
    use kernray_model::EventId;
    use kernray_model::query::Filter;

    use super::*;
    use crate::fixture;

    fn layout(stacks: &[(&str, u64)]) -> Vec<String> {
        let profile = fixture::profile(stacks);
        let (mut tree, filter) = (CallTree::new(false), Filter::default());
        let leaves = tree.insert(&profile, filter.select(&profile).stacks(EventId(0)), |key| key);
        let totals = tree.totals(leaves);
        let share = |node: usize| totals[node].percent_of(totals[0]);
        let rects = lay_out(&tree, share, |&key| Label::of(key, &profile));
        let describe =
            |p: &Rect| format!("{} {} {:.0}+{:.0}", p.depth, p.label.name, p.left, p.width);
        rects.iter().skip(2).map(describe).collect()
    }

    #[test]
    fn callees_hang_from_their_caller_in_the_order_of_their_names() {
        assert_eq!(
            layout(&[("z b", 2), ("z", 1), ("z+a", 3), ("m", 4)]),
            ["2 m 0+40", "2 z 40+60", "3 a (inlined) 40+30", "3 b 70+20"]
        );
    }

    #[test]
    fn what_is_too_narrow_to_see_is_left_out() {
        assert_eq!(layout(&[("a", 99_999), ("a b c", 1)]), ["2 a 0+100"]);
    }
}
