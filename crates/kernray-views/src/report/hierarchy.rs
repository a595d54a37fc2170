//! A table with a level for each key: perf's `--hierarchy`.

use std::cmp::Reverse;
use std::io::{self, Write};

use indexmap::IndexMap;
use itertools::Itertools;
use kernray_model::query::{Cell, Row, Table, Weight};

use super::text::{figure, figure_heading, heading, modes};
use super::{Field, Report};
use crate::label;
use crate::text::{Column, Grid, Look, Tone};

const INDENT: &str = "   ";

/// The rows that share their cells up to a level.
struct Group<'a> {
    level: usize,
    weight: Weight,
    first: &'a Row,
}

impl Report<'_> {
    /// The table must hold every row, since light ones count for their groups.
    pub(super) fn write_hierarchy(
        &self,
        out: &mut dyn Write,
        table: &Table,
        look: Look,
    ) -> io::Result<()> {
        let mut groups = Vec::new();
        self.group(table.rows.iter().collect(), 0, table.base, &mut groups);

        let column = |field| {
            let Field::Figure(measure) = field else { return None };
            let cells = groups.iter().map(|group| figure(measure, group.weight, table.base));
            Some(Column::numbers(figure_heading(measure), cells))
        };
        let mut columns = self.fields(table).into_iter().filter_map(column).collect_vec();
        let (modes, machines) = (modes(&self.profile.names), label::machine_names(self.profile));
        let names = groups.iter().map(|&Group { level, first, .. }| {
            let (text, tone) = self.cell(first, level, &modes, &machines);
            (format!("{}{text}", INDENT.repeat(level)), tone)
        });
        columns.push(Column::functions("", names));
        let grid = Grid::new(columns, look);

        let levels = self.query.keys.iter().map(|&key| heading(key)).join(" / ");
        let levels = look.paint_name(Tone::Strong, &levels);
        self.write_remark(out, &format!("{}  {levels}", grid.headings()))?;
        for (index, group) in groups.iter().enumerate() {
            writeln!(out, "{}", grid.row(index))?;
            if group.level + 1 == self.query.keys.len() {
                let indent = INDENT.repeat(group.level);
                self.write_graph(out, group.first, table, &indent, look)?;
            }
        }
        writeln!(out)
    }

    /// Lists the groups from `level` down, each before those in it, and heaviest first.
    fn group<'r>(&self, rows: Vec<&'r Row>, level: usize, base: Weight, all: &mut Vec<Group<'r>>) {
        let mut by_cell = IndexMap::<&Cell, (Weight, Vec<&Row>)>::new();
        for row in rows {
            let Some(cell) = row.cells.get(level) else { return };
            let (weight, rows) = by_cell.entry(cell).or_default();
            *weight += row.own;
            rows.push(row);
        }
        for (weight, rows) in by_cell.into_values().sorted_by_key(|(weight, _)| Reverse(*weight)) {
            if weight.percent_of(base) >= self.query.percent_limit {
                all.push(Group { level, weight, first: rows[0] });
                self.group(rows, level + 1, base, all);
            }
        }
    }
}
