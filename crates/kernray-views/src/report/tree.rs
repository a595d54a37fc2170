//! The call tree under a row. Only a fork indents, so a deep chain stays on the screen.

use std::io::{self, Write};

use kernray_model::Names;
use kernray_model::query::{Branch, Measure, Weight};

use super::text::figure;
use crate::label;
use crate::text::{Look, Tone, escaped, shortened, width};

pub(super) const MARGIN: &str = "         ";

/// A branch's position among its siblings.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    /// It has a parent to itself, and so continues that one's run.
    Only,
    Earlier,
    Last,
}

/// How a branch's weight is shown.
#[derive(Clone, Copy, Default)]
pub struct Scale {
    /// What shares are of.
    pub base: Weight,
    /// Shares are of the branch's fork instead.
    pub is_fractal: bool,
    pub value: Measure,
}

/// A branch as it is drawn, with any that only repeat it.
pub struct TreeLine {
    /// Its index among the branches.
    pub index: usize,
    /// The lines that join it to the others.
    pub guides: String,
    pub text: String,
}

pub(super) fn write(
    out: &mut dyn Write,
    names: &Names,
    branches: &[Branch],
    scale: Scale,
    indent: &str,
    look: Look,
) -> io::Result<()> {
    let mut drawn =
        draw(names, branches, scale, look.narrowed(MARGIN.len() + indent.len())).into_iter();
    drawn.try_for_each(|TreeLine { guides, text, .. }| {
        writeln!(out, "{MARGIN}{indent}{guides}{text}")
    })
}

pub fn draw(names: &Names, branches: &[Branch], scale: Scale, look: Look) -> Vec<TreeLine> {
    let mut drawn = Vec::new();
    let positions = positions(branches);
    // The position of each ancestor of the branch at hand.
    let mut path: Vec<Position> = Vec::new();
    let mut index = 0;
    while let Some(branch) = branches.get(index) {
        let position = positions[index];
        path.truncate(branch.depth);
        let mut lines = path.iter().map(|position| position.guides().1).collect::<String>();
        lines += position.guides().0;

        let is_same_flow = |at: usize| {
            positions.get(at) == Some(&Position::Only)
                && branches[at].weight == branches[at - 1].weight
        };
        let node = |at: usize| (branches[at].object, branches[at].function);
        let repeats = (index + 1..).take_while(|&at| is_same_flow(at) && node(at) == node(index));
        let repeats = repeats.count();

        let base = if scale.is_fractal { branch.fork } else { scale.base };
        let (share, heat) = figure(scale.value, branch.weight, base);
        let share = format!("{:>7}", if is_same_flow(index) { "" } else { &share });
        let times = if repeats > 0 { format!(" ×{}", repeats + 1) } else { String::new() };
        let taken = width(&lines) + share.len() + 1 + width(&times);
        let room = look.width.map_or(usize::MAX, |width| width.saturating_sub(taken));
        let name = label::function_alone(names, branch.object, branch.function);
        let tone = if branch.function.is_ok() { Tone::Plain } else { Tone::Faint };
        let text = format!(
            "{} {}{}",
            look.paint(heat, &share),
            look.paint(tone, &shortened(&escaped(&name), room)),
            look.paint(Tone::Faint, &times),
        );
        drawn.push(TreeLine { index, guides: look.paint(Tone::Faint, &lines).into(), text });

        path.push(position);
        path.extend(std::iter::repeat_n(Position::Only, repeats));
        index += 1 + repeats;
    }
    drawn
}

impl Position {
    /// The guides beside a branch, and those below it.
    fn guides(self) -> (&'static str, &'static str) {
        match self {
            Self::Only => ("", ""),
            Self::Earlier => ("├──", "│  "),
            Self::Last => ("└──", "   "),
        }
    }
}

fn positions(branches: &[Branch]) -> Vec<Position> {
    let mut positions = Vec::with_capacity(branches.len());
    // The latest branch at each depth of the current path.
    let mut latest: Vec<usize> = Vec::new();
    for (index, branch) in branches.iter().enumerate() {
        let sibling = latest.get(branch.depth).copied();
        if let Some(sibling) = sibling {
            positions[sibling] = Position::Earlier;
        }
        let is_only = sibling.is_none() && branch.depth > 0;
        positions.push(if is_only { Position::Only } else { Position::Last });
        latest.truncate(branch.depth);
        latest.push(index);
    }
    positions
}

#[cfg(test)]
mod tests {
    use kernray_model::query::{Direction, Graph, Key, Query};

    use super::*;
    use crate::fixture;

    #[test]
    fn only_forks_indent_and_recursion_takes_one_line() {
        let stacks = [("a b c d", 4), ("a b c e", 2), ("a b", 1), ("a r r r s", 3)];
        let profile = fixture::profile(&stacks);
        let graph = Some(Graph { direction: Direction::Down, ..Graph::default() });
        let query = Query { keys: vec![Key::Sym], children: true, graph, ..Query::default() };
        let table = &query.run(&profile)[0];
        let tree = &table.rows[0].branches;
        let scale = Scale { base: table.base, ..Scale::default() };
        let text =
            fixture::text(|out| write(out, &profile.names, tree, scale, "", Look::default()));
        let expected = [
            "├── 70.00% b",
            "│   60.00% c",
            "│  ├── 40.00% d",
            "│  └── 20.00% e",
            "└── 30.00% r ×3",
            "           s",
        ];
        assert_eq!(text.lines().map(|line| &line[MARGIN.len()..]).collect::<Vec<_>>(), expected);
    }
}
