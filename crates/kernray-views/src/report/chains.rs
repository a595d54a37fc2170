//! The call chains under a row, each by itself: perf's `-g flat` and `-g folded`.

use std::cmp::Reverse;
use std::io::{self, Write};

use itertools::Itertools;
use kernray_model::Names;
use kernray_model::query::{Branch, Form, Graph};

use super::text::figure;
use super::tree::{MARGIN, Scale};
use crate::label;
use crate::text::{Look, escaped, shortened};

/// Writes the `most` heaviest.
pub fn write(
    out: &mut dyn Write,
    names: &Names,
    branches: &[Branch],
    graph: Graph,
    most: usize,
    scale: Scale,
    look: Look,
) -> io::Result<()> {
    let parents = parents(branches);
    let ends = (0..branches.len()).filter(|&end| {
        let own = branches[end].own;
        !own.is_empty() && own.percent_of(scale.base) >= graph.least_percent
    });
    for end in ends.sorted_by_key(|&end| Reverse(branches[end].own)).take(most) {
        let path = std::iter::successors(Some(end), |&index| parents[index]).collect_vec();
        let chain = path.iter().rev().map(|&index| &branches[index]);
        let (value, tone) = figure(scale.value, branches[end].own, scale.base);
        if graph.form == Form::Folded {
            writeln!(out, "{} {}", value.trim(), chain.map(|it| folded(names, it)).join(";"))?;
            continue;
        }
        writeln!(out, "{MARGIN}{}", look.paint(tone, &value))?;
        let room = look.narrowed(MARGIN.len() + 4).width.unwrap_or(usize::MAX);
        for branch in chain {
            let name = label::function_alone(names, branch.object, branch.function);
            writeln!(out, "{MARGIN}    {}", shortened(&escaped(&name), room))?;
        }
    }
    Ok(())
}

fn parents(branches: &[Branch]) -> Vec<Option<usize>> {
    let mut path = Vec::new();
    let parent = |(index, branch): (usize, &Branch)| {
        path.truncate(branch.depth);
        let parent = path.last().copied();
        path.push(index);
        parent
    };
    branches.iter().enumerate().map(parent).collect()
}

/// As in the folded export: code without a name goes by its object.
fn folded(names: &Names, branch: &Branch) -> String {
    let name = match branch.function {
        Ok(function) => names.functions[function].name.clone(),
        Err(_) => format!("[{}]", names.objects[branch.object].name.trim_matches(['[', ']'])),
    };
    escaped(&name).replace(';', ":")
}
